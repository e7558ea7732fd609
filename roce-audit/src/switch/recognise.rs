//! Tells the dialects apart by content.

use std::sync::LazyLock;

use anyhow::{Result, bail};
use regex::Regex;

use super::enterprise_sonic::EnterpriseSonic;
use super::eos::Eos;
use super::foreign;
use super::judge::Judged;
use super::junos::Junos;
use super::line::without_prompt;
use super::nvue::Nvue;
use super::nxos::Nxos;
use super::os10::Os10;
use crate::config::sonic::Sonic;

/// How far down a prompt, a title or a login banner may push the start of JSON or YAML.
const MAX_PREAMBLE_BYTES: usize = 4096;

#[derive(Clone, Copy)]
enum CliDialect {
    Nvue,
    Junos,
    Eos,
    Nxos,
    Os10,
    EnterpriseSonic,
}

/// The starts of lines that only one dialect has. The first dialect with such a line is taken.
const SIGNS: [(CliDialect, &str); 6] = [
    (CliDialect::Nvue, r"(sudo )?nv (un)?set "),
    (
        CliDialect::Junos,
        r"(set (groups \S+ )?|inactive: )?(class-of-service|forwarding-classes|classifiers)\b|## Last (changed|commit)|set (system host-name|version) ",
    ),
    (
        CliDialect::EnterpriseSonic,
        r"qos (map (dscp-tc|tc-queue|tc-pg|pfc-priority-)|wred-policy|scheduler-policy)|qos-map (dscp-tc|tc-)|roce enable|(qos )?buffer init lossless|queue \d wred-policy",
    ),
    (
        CliDialect::Eos,
        r"qos (map (dscp|cos|traffic-class) |profile )|service-profile |(uc-)?tx-queue \d|priority-flow-control (on|priority \d (no-)?drop)|! device: .*EOS",
    ),
    (
        CliDialect::Os10,
        r"trust (dscp|dot1p)-map |trust-map |qos-map traffic-class |service-policy (in|out)put type |wred \S+$|ets mode |! Version 10\.",
    ),
    (
        CliDialect::Nxos,
        r"service-policy type |class type (queuing|network-qos) |(class|policy)-map type qos |!Command: show running|priority-flow-control mode ",
    ),
];

const DIALECTS: &str = "give the running configuration of SONiC (`show runningconfiguration all`), \
                        Enterprise SONiC, Dell OS10, Cumulus NVUE, Arista EOS, Cisco NX-OS or Junos";

fn expression(pattern: &str) -> Regex {
    Regex::new(pattern).expect("a valid expression")
}

static STARTS: LazyLock<[(CliDialect, Regex); 6]> =
    LazyLock::new(|| SIGNS.map(|(text, signs)| (text, expression(&format!("(?i)^({signs})")))));
/// "--More--" or "---(more 40%)---", with the codes that print and erase it.
static PAGER: LazyLock<Regex> = LazyLock::new(|| {
    let codes = r"(\x1b\[[0-9;]*[A-Za-z]|[\x08 ]|\r)*";
    expression(&format!(r"(?m)^{codes}-{{2,3}}\(?[Mm]ore( \d+%)?\)?-{{2,3}}{codes}"))
});
static JSON: LazyLock<Regex> = LazyLock::new(|| expression(r#"(?m)^[ \t]*[\[{]\s*["{}]"#));
static NVUE_JSON: LazyLock<Regex> = LazyLock::new(|| {
    expression(r#"^\s*(\[\s*\{\s*"(set|header)"|\{\s*"(qos|interface|bridge|acl|header)")"#)
});
/// Many vendors have `qos trust`, so it is a sign of EOS only under a port of EOS's, and as the last.
static BARE_EOS: LazyLock<Regex> =
    LazyLock::new(|| expression(r"(?is)int(erface)? et[a-z]*\d.*qos trust (dscp|cos)"));
static NVUE_YAML: LazyLock<Regex> = LazyLock::new(|| expression(r"(?m)^- (set|header):"));

/// Each dialect's line with the switch's name.
static HOST_NAME: LazyLock<Regex> = LazyLock::new(|| {
    expression(r#"(?m)^\s*(?:(?:nv )?set system )?"?(?:host-?name|switchname)"?:? +"?([\w.-]+)"#)
});

/// The name that a configuration gives its switch.
pub fn host_name(text: &str) -> Option<&str> {
    Some(HOST_NAME.captures(text)?.get(1)?.as_str())
}

pub fn read(text: &str) -> Result<Box<dyn Judged>> {
    let start = &text[..text.floor_char_boundary(MAX_PREAMBLE_BYTES)];
    refuse_foreign(start)?;
    if let Some(found) = NVUE_YAML.find(start) {
        return Ok(Box::new(Nvue::of_tree(without_last_prompt(&text[found.start()..]))?));
    }
    if let Some(found) = JSON.find(start) {
        let json = without_last_prompt(&text[found.start()..]);
        if NVUE_JSON.is_match(json) {
            return Ok(Box::new(Nvue::of_tree(json)?));
        }
        return Ok(Box::new(Sonic::parse(json)?));
    }

    refuse_foreign(text)?;
    // A pager takes the indentation of the line after it, which must not end its stanza.
    let text = &*PAGER.replace_all(text, "        ");
    let dialect_of = |line: &str| {
        let line = without_prompt(line).trim();
        STARTS.iter().position(|(_, start)| start.is_match(line))
    };
    if let Some(port) = foreign::port(text) {
        bail!("`{port}` is a port of a system that is not read: {DIALECTS}");
    }
    let first = text.lines().filter_map(dialect_of).min().map(|first| STARTS[first].0);
    let Some(dialect) = first.or_else(|| BARE_EOS.is_match(text).then_some(CliDialect::Eos)) else {
        bail!("it has no QoS settings in a form that is known: {DIALECTS}");
    };
    Ok(match dialect {
        CliDialect::Nvue => Box::new(Nvue::of_commands(text)?),
        CliDialect::Junos => Box::new(Junos::parse(text)?),
        CliDialect::Eos => Box::new(Eos::parse(text)?),
        CliDialect::Nxos => Box::new(Nxos::parse(text)?),
        CliDialect::Os10 => Box::new(Os10::parse(text)?),
        CliDialect::EnterpriseSonic => Box::new(EnterpriseSonic::parse(text)?),
    })
}

fn refuse_foreign(text: &str) -> Result<()> {
    match foreign::system(text) {
        Some(system) => bail!("this is a configuration of {system}, which is not read: {DIALECTS}"),
        None => Ok(()),
    }
}

fn without_last_prompt(text: &str) -> &str {
    match text.trim_end().rsplit_once('\n') {
        Some((before, last)) if without_prompt(last).is_empty() => before,
        _ => text,
    }
}
