//! `rdmabench devices`: ports, GIDs, addresses and netdevs in one table.

use crate::host::facts;
use crate::model::port::Port;
use crate::model::report::LinkLayer;
use crate::text::output::printable;

const HEADINGS: [&str; 12] = [
    "device", "port", "state", "link", "rate", "MTU", "LID", "netdev", "index", "type", "GID",
    "address",
];

fn rows(port: &Port) -> Vec<[String; 12]> {
    let adapter = facts::adapter(port);
    let link = match port.link_layer {
        LinkLayer::Infiniband => "InfiniBand",
        LinkLayer::Ethernet if port.iwarp => "iWARP",
        LinkLayer::Ethernet => "Ethernet",
    };
    let rate = if adapter.software {
        Some("software".into())
    } else {
        adapter.link
    };
    let gids = port
        .gids
        .iter()
        .map(Some)
        .chain(port.gids.is_empty().then_some(None));
    let row = |gid: Option<&crate::model::port::Gid>| {
        let addresses: Vec<String> = match gid {
            Some(gid) if port.is_roce() => vec![gid.value.to_canonical().to_string()],
            _ => port.addresses.iter().map(ToString::to_string).collect(),
        };
        let cells = [
            Some(port.device.clone()),
            Some(port.number.to_string()),
            Some(port.state.to_string()),
            Some(link.into()),
            rate.clone(),
            Some(port.active_mtu_bytes.to_string()),
            (port.lid != 0).then(|| port.lid.to_string()),
            gid.and_then(|gid| gid.netdev.clone())
                .or(port.netdev.clone()),
            gid.map(|gid| gid.index.to_string()),
            gid.map(|gid| gid.kind.to_string()),
            gid.map(|gid| gid.value.to_string()),
            (!addresses.is_empty()).then(|| addresses.join(",")),
        ];
        cells.map(|cell| printable(cell.as_deref().unwrap_or("-")))
    };
    gids.map(row).collect()
}

/// One row per GID, each complete, so that grep finds all about one.
pub fn render(ports: &[Port]) -> String {
    let rows: Vec<_> = [HEADINGS.map(String::from)]
        .into_iter()
        .chain(ports.iter().flat_map(rows))
        .collect();
    let width = |column: usize| rows.iter().map(|row| row[column].len()).max().unwrap_or(0);
    let line = |row: &[String; 12]| {
        let cells = row
            .iter()
            .enumerate()
            .map(|(column, cell)| format!("{cell:<0$}", width(column)));
        cells.collect::<Vec<_>>().join("  ").trim_end().to_string()
    };
    rows.iter().map(line).collect::<Vec<_>>().join("\n")
}
