//! Heat maps of flows, as SVG: senders down, receivers across. A bad host is a cross, and a bad path one cell.

use std::collections::BTreeMap;
use std::fmt::Write;

use crate::analysis::blame::speed;
use crate::model::report::cluster::{Cluster, Flow, Standing};
use crate::text::number::figure;
use crate::text::table::markup;

const SIDE: f64 = 512.0;
const LEFT: f64 = 104.0;
const TOP: f64 = 96.0;
pub const WIDTH: f64 = LEFT + SIDE + 24.0;
pub const HEIGHT: f64 = TOP + SIDE + 44.0;
/// Up to this many ranks, each cell is an element with a tooltip.
const MAX_DETAILED: usize = 48;
/// Past this many cells on all maps together, one cell stands for a block of ranks.
const MAX_CELLS: usize = 256 * 256;
const MAX_MAPS: usize = 64;
const MAX_LABELS: usize = 32;

/// The least share of the median, the colour, and the key. Blue against orange suits most colour blindness.
const SHADES: [(f64, &str, &str); 8] = [
    (1.1, "#7fb2dc", "110%+"),
    (0.97, "#b0d0ea", "97%+"),
    (0.9, "#d6e5f2", "90%+"),
    (0.75, "#fbe3b4", "75%+"),
    (0.5, "#f6ad55", "50%+"),
    (0.25, "#e8710a", "25%+"),
    (0.0, "#c22e1f", "less"),
    (f64::MIN, "#4a1060", "failed"),
];

pub struct Map {
    pub title: String,
    pub note: String,
    /// For a box of [`WIDTH`] by [`HEIGHT`].
    pub svg: String,
}

fn shade(cluster: &Cluster, flow: &Flow) -> usize {
    let median = cluster
        .median()
        .map(|median| cluster.speed(median))
        .filter(|&median| median > 0.0);
    let share =
        speed(cluster, flow).map_or(-1.0, |speed| median.map_or(1.0, |median| speed / median));
    SHADES
        .iter()
        .position(|(least, ..)| share >= *least)
        .unwrap_or(SHADES.len() - 1)
}

/// One for each pair of rails that has flows.
pub fn maps(cluster: &Cluster) -> Vec<Map> {
    let mut planes: BTreeMap<(u8, u8), Vec<&Flow>> = BTreeMap::new();
    for flow in cluster
        .flows
        .iter()
        .filter(|flow| flow.verdict != Some(Standing::Abandoned))
    {
        planes
            .entry((flow.from_rail, flow.to_rail))
            .or_default()
            .push(flow);
    }
    let (count, ranks) = (planes.len(), cluster.ranks.len());
    let block = ranks
        .div_ceil((MAX_CELLS / count.clamp(1, 16)).isqrt())
        .max(1);
    let draw = |((from, to), flows): ((u8, u8), Vec<&Flow>)| {
        let is_detailed = ranks <= MAX_DETAILED && flows.len() <= ranks * ranks;
        let cells = if is_detailed {
            detailed(cluster, &flows)
        } else {
            blocks(cluster, &flows, block)
        };
        let mut note =
            "Senders run down and receivers across. Colour is speed as a share of the median."
                .to_owned();
        if is_detailed {
            note += " A small square repeats a flow that ran only the other way.";
        } else if block > 1 {
            note += &format!(" A cell is the worst flow between two groups of {block} ranks.");
        }
        if count > MAX_MAPS {
            note += &format!(" Only {MAX_MAPS} of {count} pairs of rails are drawn.");
        }
        let title = match (count, from == to) {
            (1, _) => format!("Each flow, in {}", cluster.unit()),
            (_, true) => format!("Rail {from}, in {}", cluster.unit()),
            (_, false) => format!("Rail {from} to rail {to}, in {}", cluster.unit()),
        };
        let frame =
            format!(r##"<rect width="{SIDE}" height="{SIDE}" fill="#888" fill-opacity=".08"/>"##);
        let svg = format!(
            r#"<g transform="translate({LEFT} {TOP})">{frame}{cells}{}{}</g>"#,
            labels(cluster),
            key()
        );
        Map { title, note, svg }
    };
    planes.into_iter().take(MAX_MAPS).map(draw).collect()
}

fn detailed(cluster: &Cluster, flows: &[&Flow]) -> String {
    let (step, mut svg) = (SIDE / cluster.ranks.len() as f64, String::new());
    let mut cells: BTreeMap<_, _> = flows
        .iter()
        .map(|flow| ((flow.to_rank, flow.from_rank), (flow, false)))
        .collect();
    cells.extend(
        flows
            .iter()
            .map(|flow| ((flow.from_rank, flow.to_rank), (flow, true))),
    );
    for ((row, column), (flow, is_own)) in cells {
        let (shade, inset) = (shade(cluster, flow), if is_own { 0.5 } else { step * 0.3 });
        let (x, y, size) = (
            f64::from(column) * step + inset,
            f64::from(row) * step + inset,
            step - 2.0 * inset,
        );
        let value = cluster.figure(flow).map_or("failed".into(), figure);
        let verdict = flow.verdict.unwrap_or(Standing::Ok);
        let tip = markup(&format!(
            "{}: {value}, {verdict}",
            cluster.link_name(flow.link())
        ));
        let colour = SHADES[shade].1;
        let _ = write!(
            svg,
            r#"<rect x="{x:.1}" y="{y:.1}" width="{size:.1}" height="{size:.1}" fill="{colour}"><title>{tip}</title></rect>"#
        );
        if is_own && step > 7.0 * value.len() as f64 {
            let (x, y, ink) = (
                x + size / 2.0,
                y + size / 2.0 + 4.0,
                if shade > 4 { "#fff" } else { "#1b2230" },
            );
            let look = format!(
                r#"fill="{ink}" font-size="12" text-anchor="middle" pointer-events="none""#
            );
            let _ = write!(svg, r#"<text x="{x:.1}" y="{y:.1}" {look}>{value}</text>"#);
        }
    }
    svg
}

/// One path for each colour, made of runs of cells, which keeps half a million flows under a megabyte.
fn blocks(cluster: &Cluster, flows: &[&Flow], block: usize) -> String {
    let side = cluster.ranks.len().div_ceil(block);
    let mut cells = vec![None; side * side];
    for flow in flows {
        let cell =
            &mut cells[flow.from_rank as usize / block * side + flow.to_rank as usize / block];
        *cell = Some(shade(cluster, flow)).max(*cell);
    }
    let mut paths = vec![String::new(); SHADES.len()];
    for (y, row) in cells.chunks(side).enumerate() {
        let mut x = 0;
        for run in row.chunk_by(|one, next| one == next) {
            if let Some(shade) = run[0] {
                let _ = write!(paths[shade], "M{x} {y}h{}", run.len());
            }
            x += run.len();
        }
    }
    let drawn = paths
        .iter()
        .zip(SHADES)
        .map(|(path, (_, colour, _))| format!(r#"<path stroke="{colour}" d="{path}"/>"#));
    let scale = SIDE * block as f64 / cluster.ranks.len() as f64;
    format!(
        r#"<g transform="scale({scale}) translate(0 .5)" shape-rendering="crispEdges">{}</g>"#,
        drawn.collect::<String>()
    )
}

fn labels(cluster: &Cluster) -> String {
    let (ranks, mut svg) = (
        cluster.ranks.len(),
        String::from(r##"<g class="axis" fill="#586174">"##),
    );
    let is_shared = cluster.host(0) == cluster.host(1);
    for rank in (0..ranks as u32).step_by(ranks.div_ceil(MAX_LABELS)) {
        let host =
            cluster
                .host(rank)
                .filter(|_| !is_shared)
                .map_or(format!("rank {rank}"), |host| {
                    let is_address = host.parse::<std::net::IpAddr>().is_ok();
                    let name: Vec<char> = host
                        .chars()
                        .take_while(|&letter| is_address || letter != '.')
                        .collect();
                    // Hosts are told apart by how their names end.
                    name[name.len().saturating_sub(14)..].iter().collect()
                });
        let (at, host) = (
            (f64::from(rank) + 0.5) * SIDE / ranks as f64 + 4.0,
            markup(&host),
        );
        let _ = write!(
            svg,
            r#"<text x="-6" y="{at:.1}" font-size="11" text-anchor="end">{host}</text>"#
        );
        let _ = write!(
            svg,
            r#"<text transform="translate({at:.1} -6) rotate(-90)" font-size="11">{host}</text>"#
        );
    }
    svg + "</g>"
}

fn key() -> String {
    let entry = |(index, (_, colour, text)): (usize, &(f64, &str, &str))| {
        let (x, y) = (index as f64 * SIDE / SHADES.len() as f64, SIDE + 16.0);
        format!(
            r##"<rect x="{x}" y="{y}" width="14" height="14" fill="{colour}"/><text class="axis" x="{}" y="{}" fill="#586174" font-size="11">{text}</text>"##,
            x + 18.0,
            y + 11.0
        )
    };
    SHADES.iter().enumerate().map(entry).collect()
}
