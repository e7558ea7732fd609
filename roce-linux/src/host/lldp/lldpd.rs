//! Asks lldpd for its neighbours. Its socket's protocol is private, so this goes through lldpcli.

use std::process::Command;
use std::time::Duration;

use roce_model::host::Neighbour;
use serde_json::Value;

use super::NeighbourMap;
use crate::{Root, program};

const SOCKET: &str = "/run/lldpd.socket";
const PATIENCE: Duration = Duration::from_secs(2);

/// `None` if it does not run, or does not answer.
pub fn ask(root: &Root) -> Option<NeighbourMap> {
    if !root.exists(SOCKET) {
        return None;
    }
    let mut command = Command::new("lldpcli");
    command.arg("-u").arg(root.path(SOCKET)).args(["-f", "json0", "show", "neighbors"]);
    let report = |error: &_| log::debug!("lldpcli gave no answer: {error}");
    let output = program::output(&mut command, PATIENCE).inspect_err(report).ok()?;
    let answer: Value = serde_json::from_str(&String::from_utf8_lossy(&output)).ok()?;
    let interfaces = answer["lldp"][0]["interface"].as_array().into_iter().flatten();
    // It also lists what it hears of CDP and the like, which a switch may pass on.
    Some(interfaces.filter(|entry| entry["via"] == "LLDP").filter_map(entry).collect())
}

/// lldpd 1.0.16, src/client/display.c and json_writer.c: with `json0` every field is a list.
fn entry(entry: &Value) -> Option<(String, Neighbour)> {
    let chassis = &entry["chassis"][0];
    let port = &entry["port"][0];
    let switch = text(&chassis["name"]).or(text(&chassis["id"]))?;
    let port = match text(&port["descr"]) {
        Some(description) if port["id"][0]["type"] == "mac" => description,
        _ => text(&port["id"])?,
    };
    Some((entry["name"].as_str()?.into(), super::neighbour(switch, port)))
}

fn text(field: &Value) -> Option<&str> {
    field[0]["value"].as_str()
}
