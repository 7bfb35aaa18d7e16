//! `rdmabench devices`: ports, GIDs, addresses and netdevs in one table.

use crate::host::facts;
use crate::model::port::{Gid, Port};
use crate::model::report::LinkLayer;
use crate::text::table::Table;

const HEADINGS: [&str; 12] = [
    "device", "port", "state", "link", "rate", "MTU", "LID", "netdev", "index", "type", "GID",
    "address",
];

/// The cells under `HEADINGS`. An unknown value is `-`, so that no column is ever left out.
fn row(port: &Port, gid: Option<&Gid>) -> [String; 12] {
    let adapter = facts::adapter(port);
    let link = match port.link_layer {
        // The column of each GID's type says which RoCE.
        LinkLayer::Ethernet if !port.iwarp => "Ethernet",
        _ => port.network(),
    };
    let rate = if adapter.software {
        Some("software".into())
    } else {
        adapter.link
    };
    let addresses: Vec<String> = match gid {
        Some(gid) if port.is_roce() => vec![gid.value.to_canonical().to_string()],
        _ => port.addresses.iter().map(ToString::to_string).collect(),
    };
    let gid_netdev = gid.and_then(|gid| gid.netdev.clone());
    let cells = [
        Some(port.device.clone()),
        Some(port.number.to_string()),
        Some(port.state.to_string()),
        Some(link.into()),
        rate,
        Some(port.active_mtu_bytes.to_string()),
        (port.lid != 0).then(|| port.lid.to_string()),
        gid_netdev.or(port.netdev.clone()),
        gid.map(|gid| gid.index.to_string()),
        gid.map(|gid| gid.kind.to_string()),
        gid.map(|gid| gid.value.to_string()),
        (!addresses.is_empty()).then(|| addresses.join(",")),
    ];
    cells.map(|cell| cell.unwrap_or("-".into()))
}

/// One row per GID, each complete, so that grep finds all about one.
pub fn render(ports: &[Port]) -> String {
    if ports.is_empty() {
        return HEADINGS.join("  ");
    }
    let mut rows = Vec::new();
    for port in ports {
        if port.gids.is_empty() {
            rows.push(row(port, None));
        }
        for gid in &port.gids {
            rows.push(row(port, Some(gid)));
        }
    }
    let mut table = Table::default();
    for (column, heading) in HEADINGS.into_iter().enumerate() {
        table = table.words(heading, rows.iter().map(|row| &row[column]));
    }
    table.to_text().trim_end().into()
}
