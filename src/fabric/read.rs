//! Reads nodes and ports from their subnet management agents.

use std::sync::Arc;

use super::client::Client;
use crate::model::error::Result;
use crate::model::fabric::answer::Answer;
use crate::model::fabric::mad::{
    self, Agent, Attribute, NodeInfo, PortInfo, Request, SwitchInfo, VendorPortInfo,
};
use crate::model::fabric::node::{Node, NodePort, guid_text};

pub fn node(client: &mut Client, agent: Agent) -> Result<Answer<Arc<Node>>> {
    let info = match client.ask(Request::get(&agent, Attribute::NodeInfo, 0u8))? {
        Ok(data) => NodeInfo::decode(&data),
        Err(failure) => return Ok(Err(failure)),
    };
    Ok(nodes(client, vec![(agent, info)])?.remove(0))
}

/// Reads the rest of the nodes whose NodeInfo is known, all at once.
pub fn nodes(client: &mut Client, found: Vec<(Agent, NodeInfo)>) -> Result<Vec<Answer<Arc<Node>>>> {
    let mut requests = Vec::new();
    for (agent, info) in &found {
        let management_port = if info.is_switch { 0 } else { info.entry_port };
        requests.push(Request::get(agent, Attribute::NodeDescription, 0u8));
        requests.push(Request::get(agent, Attribute::PortInfo, management_port));
        if info.is_switch {
            requests.push(Request::get(agent, Attribute::SwitchInfo, 0u8));
        }
    }
    let mut answers = client.ask_all(&requests)?.into_iter();
    let mut next_answer = || answers.next().expect("one answer for each request");
    let mut nodes = Vec::new();
    for (agent, info) in found {
        let answers = NodeAnswers {
            description: next_answer(),
            port_info: next_answer(),
            switch_info: info.is_switch.then(&mut next_answer),
        };
        nodes.push(decode_node(client, agent, info, answers));
    }
    Ok(nodes)
}

struct NodeAnswers {
    description: Answer,
    port_info: Answer,
    switch_info: Option<Answer>,
}

fn decode_node(
    client: &Client,
    agent: Agent,
    info: NodeInfo,
    answers: NodeAnswers,
) -> Answer<Arc<Node>> {
    let management_info = PortInfo::decode(&answers.port_info?);
    let switch = match answers.switch_info {
        Some(answer) => Some(SwitchInfo::decode(&answer?)),
        None => None,
    };
    let mut name = match answers.description {
        Ok(data) => mad::node_description(&data),
        Err(_) => String::new(),
    };
    let is_aggregation_node = info.is_aggregation_node(&name);
    if let Some(mapped) = client.options.node_names.get(&info.guid) {
        name = mapped.clone();
    }
    if name.is_empty() {
        name = guid_text(info.guid);
    }
    let is_routed = client.local.is_active()
        && management_info.lid().is_some()
        && (info.is_switch || management_info.is_active());
    Ok(Arc::new(Node {
        agent,
        info,
        name,
        is_aggregation_node,
        management_info,
        switch,
        is_routed,
        command_flags: command_flags(client),
    }))
}

fn command_flags(client: &Client) -> String {
    let mut flags = String::new();
    if client.options.device.is_some() || client.options.port.is_some() {
        flags += &format!(" -C {} -P {}", client.local.device, client.local.number);
    }
    if client.options.m_key != 0 {
        flags += " -y ask";
    }
    flags
}

/// Reads one port afresh, FDR10 included.
pub fn port(client: &mut Client, node: &Arc<Node>, number: u8) -> Result<Answer<NodePort>> {
    let info = match client.ask(node.port_request(number))? {
        Ok(data) => PortInfo::decode(&data),
        Err(failure) => return Ok(Err(failure)),
    };
    let mut port = NodePort {
        node: node.clone(),
        number,
        info,
        vendor: None,
    };
    fdr10(client, [&mut port])?;
    Ok(Ok(port))
}

/// Adds the vendor's attribute to the ports that have it. Without it, FDR10 reads as QDR.
pub fn fdr10<'a>(
    client: &mut Client,
    ports: impl IntoIterator<Item = &'a mut NodePort>,
) -> Result<()> {
    let ports: Vec<_> = ports
        .into_iter()
        .filter(|port| port.node.info.knows_fdr10() && !port.is_internal())
        .collect();
    let requests: Vec<_> = ports
        .iter()
        .map(|port| Request::get(&port.node.agent, Attribute::VendorPortInfo, port.number))
        .collect();
    for (port, answer) in ports.into_iter().zip(client.ask_all(&requests)?) {
        port.vendor = answer.ok().as_ref().map(VendorPortInfo::decode);
    }
    Ok(())
}
