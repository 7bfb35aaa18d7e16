//! Heat maps of flows, as SVG. Senders run down and receivers across, so a bad host shows as a
//! cross, and a bad path as one cell.

use std::collections::BTreeMap;

use maud::{Markup, html};

use crate::analysis::blame::speed;
use crate::model::report::cluster::{Cluster, Flow, Standing};
use crate::render::plot::svg::{INK, MUTED, px};
use crate::render::sheet_parts::translated;
use crate::text::number::figure;
use crate::text::output::printable;

/// The length of a side of the square of cells.
const SIDE: f64 = 512.0;
const LEFT: f64 = 104.0;
const TOP: f64 = 96.0;
pub const WIDTH: f64 = LEFT + SIDE + 24.0;
pub const HEIGHT: f64 = TOP + SIDE + 44.0;
/// Up to this many ranks, each cell is an element with a tooltip.
const MAX_DETAILED: usize = 48;
/// Past this many cells on all maps together, one cell stands for a group of ranks.
const MAX_CELLS: usize = 256 * 256;
const MAX_MAPS: usize = 64;
const MAX_LABELS: usize = 32;
const MAX_LABEL_LETTERS: usize = 14;

struct Shade {
    /// The least share of the median speed that gets this shade.
    least_share: f64,
    colour: &'static str,
    label: &'static str,
}

const fn shade(least_share: f64, colour: &'static str, label: &'static str) -> Shade {
    Shade {
        least_share,
        colour,
        label,
    }
}

/// From best to worst. Blue against orange suits most colour blindness.
const SHADES: [Shade; 8] = [
    shade(1.1, "#7fb2dc", "110%+"),
    shade(0.97, "#b0d0ea", "97%+"),
    shade(0.9, "#d6e5f2", "90%+"),
    shade(0.75, "#fbe3b4", "75%+"),
    shade(0.5, "#f6ad55", "50%+"),
    shade(0.25, "#e8710a", "25%+"),
    shade(0.0, "#c22e1f", "less"),
    shade(f64::MIN, "#4a1060", "failed"),
];
/// From this shade on, text is white.
const FIRST_DARK_SHADE: usize = 5;
const FAILED_SHADE: usize = SHADES.len() - 1;

pub struct HeatMap {
    pub title: String,
    pub note: String,
    /// For a box of [`WIDTH`] by [`HEIGHT`].
    pub svg: Markup,
}

/// An index into [`SHADES`].
fn shade_of(cluster: &Cluster, flow: &Flow) -> usize {
    let Some(speed) = speed(cluster, flow) else {
        return FAILED_SHADE;
    };
    let share = match cluster.median().map(|median| cluster.speed(median)) {
        Some(median) if median > 0.0 => speed / median,
        _ => 1.0,
    };
    let reached = SHADES.iter().position(|shade| share >= shade.least_share);
    reached.unwrap_or(FAILED_SHADE)
}

/// One map for each pair of rails that has flows.
pub fn maps(cluster: &Cluster) -> Vec<HeatMap> {
    let mut by_rails: BTreeMap<(u8, u8), Vec<&Flow>> = BTreeMap::new();
    for flow in &cluster.flows {
        if flow.verdict != Some(Standing::Abandoned) {
            by_rails
                .entry((flow.from_rail, flow.to_rail))
                .or_default()
                .push(flow);
        }
    }
    let map_count = by_rails.len();
    let mut maps = Vec::new();
    for ((from, to), flows) in by_rails.into_iter().take(MAX_MAPS) {
        let subject = if map_count == 1 {
            "Each flow".into()
        } else if from == to {
            format!("Rail {from}")
        } else {
            format!("Rail {from} to rail {to}")
        };
        maps.push(draw(cluster, &subject, &flows, map_count));
    }
    maps
}

fn draw(cluster: &Cluster, subject: &str, flows: &[&Flow], map_count: usize) -> HeatMap {
    let ranks = cluster.ranks.len();
    let mut note =
        "Senders run down and receivers across. Colour is speed as a share of the median. An empty cell had no flow."
            .to_owned();
    let cells = if ranks <= MAX_DETAILED && flows.len() <= ranks * ranks {
        detailed_cells(cluster, flows)
    } else {
        let max_cells_a_side = (MAX_CELLS / map_count.clamp(1, 16)).isqrt();
        let group = ranks.div_ceil(max_cells_a_side).max(1);
        if group > 1 {
            note += &format!(" A cell is the worst flow between two groups of {group} ranks.");
        }
        grouped_cells(cluster, flows, group)
    };
    if map_count > MAX_MAPS {
        note += &format!(" Only {MAX_MAPS} of {map_count} pairs of rails are drawn.");
    }
    let square = html! {
        rect width=(SIDE) height=(SIDE) fill="#888" fill-opacity=".08" {}
        (cells)
        (rank_labels(cluster))
        (legend())
    };
    HeatMap {
        title: format!("{subject}, in {}", cluster.unit()),
        note,
        svg: translated(LEFT, TOP, square),
    }
}

fn detailed_cells(cluster: &Cluster, flows: &[&Flow]) -> Markup {
    let by_place =
        |&flow: &&'_ Flow| ((flow.from_rank, flow.to_rank), detailed_cell(cluster, flow));
    let cells: BTreeMap<_, _> = flows.iter().map(by_place).collect();
    html! { @for cell in cells.values() { (cell) } }
}

fn detailed_cell(cluster: &Cluster, flow: &Flow) -> Markup {
    let pitch = SIDE / cluster.ranks.len() as f64;
    let x = f64::from(flow.to_rank) * pitch + 0.5;
    let y = f64::from(flow.from_rank) * pitch + 0.5;
    let size = pitch - 1.0;
    let shade = shade_of(cluster, flow);
    let text_colour = if shade >= FIRST_DARK_SHADE {
        "#fff"
    } else {
        INK
    };
    let value = cluster.figure(flow).map_or("failed".into(), figure);
    let value_fits = pitch > 7.0 * value.len() as f64;
    let verdict = flow.verdict.unwrap_or(Standing::Ok);
    let tooltip = format!("{}: {value}, {verdict}", cluster.link_name(flow.link()));
    html! {
        rect x=(px(x)) y=(px(y)) width=(px(size)) height=(px(size)) fill=(SHADES[shade].colour) {
            title { (printable(&tooltip)) }
        }
        @if value_fits {
            text x=(px(x + size / 2.0)) y=(px(y + size / 2.0 + 4.0)) fill=(text_colour)
                font-size="12" text-anchor="middle" pointer-events="none" { (value) }
        }
    }
}

/// Each cell shows the worst flow between two groups of `group` ranks.
///
/// There is one path for each colour, with a stroke for each stretch of equal cells in a row. That
/// keeps half a million flows under a megabyte.
fn grouped_cells(cluster: &Cluster, flows: &[&Flow], group: usize) -> Markup {
    let side = cluster.ranks.len().div_ceil(group);
    let mut worst_shades = vec![None; side * side];
    for flow in flows {
        let row = flow.from_rank as usize / group;
        let column = flow.to_rank as usize / group;
        let worst = &mut worst_shades[row * side + column];
        *worst = Some(shade_of(cluster, flow)).max(*worst);
    }
    let mut paths = vec![String::new(); SHADES.len()];
    for (y, row) in worst_shades.chunks(side).enumerate() {
        let mut x = 0;
        for stretch in row.chunk_by(|one, next| one == next) {
            if let Some(shade) = stretch[0] {
                paths[shade] += &format!("M{x} {y}h{}", stretch.len());
            }
            x += stretch.len();
        }
    }
    let scale = SIDE * group as f64 / cluster.ranks.len() as f64;
    html! {
        g transform={ "scale(" (scale) ") translate(0 .5)" } shape-rendering="crispEdges" {
            @for (path, shade) in paths.iter().zip(&SHADES) {
                path stroke=(shade.colour) d=(path) {}
            }
        }
    }
}

/// The same labels down the left side and along the top.
fn rank_labels(cluster: &Cluster) -> Markup {
    let ranks = cluster.ranks.len();
    html! {
        g class="axis" fill=(MUTED) {
            @for rank in (0..ranks as u32).step_by(ranks.div_ceil(MAX_LABELS)) {
                @let label = printable(&rank_label(cluster, rank));
                @let at = px((f64::from(rank) + 0.5) * SIDE / ranks as f64 + 4.0);
                text x="-6" y=(at) font-size="11" text-anchor="end" { (label) }
                text transform={ "translate(" (at) " -6) rotate(-90)" } font-size="11" { (label) }
            }
        }
    }
}

fn rank_label(cluster: &Cluster, rank: u32) -> String {
    let ranks_share_hosts = cluster.host(0) == cluster.host(1);
    match cluster.host(rank) {
        Some(host) if !ranks_share_hosts => short_host_name(host),
        _ => format!("rank {rank}"),
    }
}

/// Drops the domain. Of a long name it keeps the end, which is where hosts differ.
fn short_host_name(host: &str) -> String {
    let is_address = host.parse::<std::net::IpAddr>().is_ok();
    let name = match host.split_once('.') {
        Some((name, _domain)) if !is_address => name,
        _ => host,
    };
    let excess = name.chars().count().saturating_sub(MAX_LABEL_LETTERS);
    name.chars().skip(excess).collect()
}

fn legend() -> Markup {
    let y = SIDE + 16.0;
    html! {
        @for (index, shade) in SHADES.iter().enumerate() {
            @let x = index as f64 * SIDE / SHADES.len() as f64;
            rect x=(x) y=(y) width="14" height="14" fill=(shade.colour) {}
            text class="axis" x=(x + 18.0) y=(y + 11.0) fill=(MUTED) font-size="11" { (shade.label) }
        }
    }
}
