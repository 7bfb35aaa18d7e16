//! The documents of `port`, `path` and `fabric` as tables for people.

use std::fmt::{self, Display};

use crate::fabric::records::{PortName, PortRecord};
use crate::fabric::{path, port, sweep};
use crate::model::fabric::counters::{COUNTERS, Cause, Counter};
use crate::model::ib_rates::list;
use crate::text::output::printable;
use crate::text::table::Table;

type Row = Vec<String>;

/// Unlike [`Table`], this keeps blank cells and empty columns, and aligns names of any length.
/// Node descriptions come from the fabric, so every cell is made printable.
fn table(out: &mut fmt::Formatter, rows: &[Row]) -> fmt::Result {
    let rows: Vec<Row> = rows
        .iter()
        .map(|row| row.iter().map(|cell| printable(cell)).collect())
        .collect();
    let width = |column: usize| {
        rows.iter()
            .filter_map(|row| Some(row.get(column)?.chars().count()))
            .max()
            .unwrap_or(0)
    };
    rows.iter().try_for_each(|row| {
        let line: String = row
            .iter()
            .enumerate()
            .map(|(column, cell)| format!("{cell:0$}  ", width(column)))
            .collect();
        writeln!(out, "{}", line.trim_end())
    })
}

fn or_dash(value: Option<impl Display>) -> String {
    value.map_or("-".into(), |value| value.to_string())
}

impl Display for PortName {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{} port {}", self.node, self.port)
    }
}

fn counter_text(port: &PortRecord, counter: &Counter) -> Option<String> {
    let counters = port.counters.as_ref()?;
    let saturated = if counters.saturated.contains(&counter.name) {
        " (saturated)"
    } else {
        ""
    };
    Some(format!("{}{saturated}", counters.values.get(counter.name)?))
}

fn port_table(out: &mut fmt::Formatter, columns: &[(String, &PortRecord)]) -> fmt::Result {
    let row = |label: &str, cell: &dyn Fn(&PortRecord) -> String| -> Row {
        std::iter::once(label.into())
            .chain(columns.iter().map(|(_, port)| cell(port)))
            .collect()
    };
    let mut rows = vec![
        std::iter::once(String::new())
            .chain(columns.iter().map(|(heading, _)| heading.clone()))
            .collect(),
        row("Node", &|port| {
            if port.name.switch { "switch" } else { "host" }.into()
        }),
        row("Port GUID", &|port| or_dash(port.name.port_guid.as_ref())),
        row("Route", &|port| or_dash(port.name.route.as_ref())),
        row("LID", &|port| or_dash(port.name.lid)),
        row("LMC", &|port| port.lmc.to_string()),
        row("SM LID", &|port| port.sm_lid.to_string()),
        row("State", &|port| format!("{:?}", port.state)),
        row("Physical state", &|port| {
            format!("{:?}", port.physical_state)
        }),
        row("Width supported", &|port| list(&port.width.supported)),
        row("Width enabled", &|port| list(&port.width.enabled)),
        row("Width active", &|port| or_dash(port.width.active)),
        row("Speed supported", &|port| list(&port.speed.supported)),
        row("Speed enabled", &|port| list(&port.speed.enabled)),
        row("Speed active", &|port| or_dash(port.speed.active)),
        row("MTU", &|port| {
            format!(
                "{} of {}",
                or_dash(port.mtu_bytes),
                or_dash(port.supported_mtu_bytes)
            )
        }),
        row("Virtual lanes", &|it| {
            format!(
                "{} of {}",
                or_dash(it.virtual_lanes),
                or_dash(it.supported_virtual_lanes)
            )
        }),
        row("M_Key", &|port| {
            port.m_key.clone().unwrap_or("hidden".into())
        }),
        row("M_Key lease", &|port| {
            format!("{} s", port.m_key_lease_seconds)
        }),
        row("M_Key protection", &|port| {
            port.m_key_protection.to_string()
        }),
    ];
    for counter in &COUNTERS {
        if columns
            .iter()
            .any(|(_, port)| counter_text(port, counter).is_some())
        {
            rows.push(row(counter.name, &|port| {
                or_dash(counter_text(port, counter))
            }));
        }
    }
    table(out, &rows)
}

impl Display for port::Body {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let Some(port) = &self.port else {
            return Ok(());
        };
        let after = self
            .change
            .as_ref()
            .and_then(|change| change.after.as_ref());
        let columns: Vec<_> = match after {
            Some(after) => vec![
                (format!("{} before", port.name), port),
                ("after".into(), after),
            ],
            None => std::iter::once(port)
                .chain(&self.peer)
                .map(|end| (end.name.to_string(), end))
                .collect(),
        };
        port_table(out, &columns)?;
        match (&self.change, &self.link) {
            (Some(change), _) if !change.steps.is_empty() => {
                let steps = || change.steps.iter();
                let table = Table::default()
                    .words("Operation", steps().map(|step| step.operation))
                    .words("Before", steps().map(|step| &step.before))
                    .words("Wanted", steps().map(|step| &step.wanted))
                    .words("After", steps().map(|step| or_dash(step.after.as_ref())));
                write!(out, "\n{}", table.to_text())?;
            }
            (None, Some(link)) => {
                let rates = [
                    ("Link runs at", link.active),
                    ("Both ends enable", link.enabled),
                    ("Both ends support", link.best),
                ];
                writeln!(out)?;
                table(
                    out,
                    &rates.map(|(label, rate)| vec![label.into(), or_dash(rate)]),
                )?;
            }
            _ => {}
        }
        self.notes
            .iter()
            .try_for_each(|note| writeln!(out, "\n{}", printable(note)))
    }
}

impl Display for path::Body {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let (heading, sign) = match self.interval_seconds {
            Some(seconds) => (format!("Rose in {seconds:.1} s"), "+"),
            None => ("Errors and waits".into(), ""),
        };
        for (index, direction) in self.forward.iter().chain(&self.reverse).enumerate() {
            let summary = match (direction.complete, direction.gbit_per_s) {
                (false, _) => "the route breaks after these hops".into(),
                (true, None) => "the same port, so no link is crossed".into(),
                (true, Some(rate)) => format!(
                    "{rate:.0} Gb/s at most, MTU {}",
                    or_dash(direction.mtu_bytes)
                ),
            };
            let gap = if index == 0 { "" } else { "\n" };
            writeln!(
                out,
                "{gap}LID {} to LID {}: {summary}",
                direction.from_lid, direction.to_lid
            )?;
            let mut rows = vec![
                ["Hop", "From", "To", "Rate", "MTU", "", &heading]
                    .map(String::from)
                    .into(),
            ];
            for (number, hop) in (1..).zip(&direction.hops) {
                let counts: Vec<_> = [&hop.from, &hop.to]
                    .into_iter()
                    .filter_map(|end| trouble(end, sign))
                    .collect();
                rows.push(vec![
                    format!("{number}"),
                    hop.from.name.to_string(),
                    hop.to.name.to_string(),
                    or_dash(hop.rate),
                    or_dash(hop.mtu_bytes),
                    if hop.bottleneck { "<- bottleneck" } else { "" }.into(),
                    if counts.is_empty() {
                        "none".into()
                    } else {
                        counts.join("; ")
                    },
                ]);
            }
            if !direction.hops.is_empty() {
                table(out, &rows)?;
            }
        }
        Ok(())
    }
}

/// A port's errors and waits, unless it is known to have none.
fn trouble(port: &PortRecord, sign: &str) -> Option<String> {
    if port.counters.is_none() {
        return Some(format!("{}: not read", port.name.node));
    }
    let counters = COUNTERS
        .iter()
        .filter(|counter| counter.cause != Cause::Traffic);
    let texts = counters.filter_map(|counter| Some((counter.name, counter_text(port, counter)?)));
    let texts: Vec<_> = texts
        .filter(|(_, text)| text != "0")
        .map(|(name, text)| format!("{name} {sign}{text}"))
        .collect();
    (!texts.is_empty()).then(|| format!("{}: {}", port.name.node, texts.join(", ")))
}

impl Display for sweep::Body {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let (Some(local), Some(checked)) = (&self.local, &self.checked) else {
            return Ok(());
        };
        let sweep::Checked {
            switches,
            hosts,
            links,
            unused_ports,
            ports_with_counters: counted,
            ..
        } = checked;
        let ports = counted + checked.ports_without_counters;
        let manager = self
            .subnet_manager
            .as_ref()
            .map(|manager| format!("LID {}", or_dash(manager.lid)));
        let engines = match checked.aggregation_nodes {
            0 => String::new(),
            count => format!(", aggregation nodes {count}"),
        };
        let mut rows = vec![
            (
                "Swept from",
                format!("{} port {}", local.device, local.port),
            ),
            (
                "Found",
                format!(
                    "switches {switches}, hosts {hosts}{engines}, links {links}, unused ports {unused_ports}"
                ),
            ),
            ("Counters read", format!("{counted} of {ports} ports")),
            ("Subnet manager", manager.unwrap_or("none".into())),
        ];
        if let capped @ 1.. = self.capped_links.len() {
            rows.push((
                "Capped links",
                format!("{capped}, set alike at both ends below their best; --json lists them"),
            ));
        }
        table(
            out,
            &rows
                .into_iter()
                .map(|(label, text)| vec![label.into(), text])
                .collect::<Vec<_>>(),
        )
    }
}
