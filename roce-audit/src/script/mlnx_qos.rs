//! The options of `mlnx_qos` (mlnx-tools 8fbfd9c, python/mlnx_qos), which Python's optparse reads.

use super::Effect;
use super::shell::is_known;

/// Each takes a value.
const OPTIONS: [(&str, Option<char>); 14] = [
    ("pfc", Some('f')),
    ("specific_pfc", Some('F')),
    ("get_pfc", Some('P')),
    ("prio_tc", Some('p')),
    ("tsa", Some('s')),
    ("tcbw", Some('t')),
    ("ratelimit", Some('r')),
    ("dcbx", Some('d')),
    ("trust", None),
    ("dscp2prio", None),
    ("cable_len", None),
    ("prio2buffer", None),
    ("buffer_size", None),
    ("interface", Some('i')),
];
const PRIORITIES: usize = 8;

/// Why the whole command fails.
pub enum Refusal {
    Ecn,
    LongPfcList(usize),
    Other(String),
}

pub fn effects(arguments: &[String]) -> Result<Vec<Effect>, Refusal> {
    let mut options = Vec::new();
    let mut is_whole = true;
    let mut words = arguments.iter();
    while let Some(word) = words.next() {
        if ["-h", "--help", "--version"].contains(&word.as_str()) {
            return Ok(Vec::new());
        }
        if word == "-a" {
            continue;
        }
        if !word.starts_with('-') && !is_known(word) {
            is_whole = false;
            continue;
        }
        let (name, attached) = option(word)?;
        let value = attached.or_else(|| words.next().map(String::as_str));
        options.push((name, value.ok_or_else(|| other(format!("needs a value after {word}")))?));
    }
    let link = match options.iter().rfind(|(name, _)| *name == "interface") {
        Some((_, link)) => link,
        None if is_whole => return Err(other("needs -i and an interface".into())),
        None => "",
    };
    let mut effects = Vec::new();
    for (name, value) in options {
        effects.extend(effect(link, name, value)?);
    }
    Ok(effects)
}

fn other(what: String) -> Refusal {
    Refusal::Other(format!("mlnx_qos {what}"))
}

/// An option's full name, and the value that is attached to it. A long one may be cut short.
fn option(word: &str) -> Result<(&'static str, Option<&str>), Refusal> {
    let unknown = || other(format!("has no option {word}"));
    let Some(long) = word.strip_prefix("--") else {
        let mut letters = word
            .strip_prefix('-')
            .ok_or_else(|| other(format!("takes no argument {word}")))?
            .chars();
        let letter = letters.next().ok_or_else(unknown)?;
        let (name, _) =
            OPTIONS.into_iter().find(|(_, own)| *own == Some(letter)).ok_or_else(unknown)?;
        return Ok((name, Some(letters.as_str()).filter(|value| !value.is_empty())));
    };
    let (given, value) =
        long.split_once('=').map_or((long, None), |(name, value)| (name, Some(value)));
    let names: Vec<&str> =
        OPTIONS.iter().map(|(name, _)| *name).filter(|name| name.starts_with(given)).collect();
    match names[..] {
        [name] => Ok((name, value)),
        _ if given == "ecn" => Err(Refusal::Ecn),
        _ => Err(unknown()),
    }
}

fn effect(link: &str, name: &str, value: &str) -> Result<Option<Effect>, Refusal> {
    if !is_known(value) && name == "dscp2prio" {
        return Ok(Some(Effect::UnseenPriority));
    }
    if !is_known(value) {
        return Ok(name.ends_with("pfc").then_some(Effect::UnseenPfc));
    }
    let items: Vec<&str> = value.split(',').collect();
    let is_list = |is_item: &dyn Fn(&str) -> bool| {
        items.len() <= PRIORITIES && items.iter().all(|item| is_item(item))
    };
    let number =
        |item: &str, most: u32| item.trim().parse::<u32>().ok().filter(|number| *number <= most);
    let require = |holds: bool, takes: &str| {
        if holds {
            Ok(None)
        } else {
            Err(other(format!("takes {takes} for --{name}, not {value}")))
        }
    };
    match (name, &items[..]) {
        ("pfc" | "specific_pfc", _) if items.len() > PRIORITIES => {
            Err(Refusal::LongPfcList(items.len()))
        }
        ("pfc" | "specific_pfc", _) => {
            let is_partial = name == "specific_pfc";
            require(
                is_list(&|item| number(item, 1).is_some() || is_partial && item == "x"),
                "a list of 0 and 1",
            )?;
            let bits = |wanted: &str| {
                items.iter().rfold(0, |bits, item| bits << 1 | u8::from(item.trim() == wanted))
            };
            let on = bits("1");
            let off = if is_partial { bits("0") } else { !bits("1") };
            Ok(Some(Effect::Pfc { link: link.into(), on, off }))
        }
        ("trust", ["pcp" | "dscp"]) => Ok(Some(Effect::Trust(value.into()))),
        ("trust", _) => require(false, "pcp or dscp"),
        ("dscp2prio", ["flush"]) => Ok(None),
        ("dscp2prio", [verb @ ("set" | "del"), dscp, priority]) => {
            match number(dscp, 63).zip(number(priority, 7)) {
                Some((dscp, priority)) if *verb == "set" => {
                    Ok(Some(Effect::Priority { dscp: dscp as u8, priority: priority as u8 }))
                }
                found => require(found.is_some(), "a DSCP up to 63 and a priority up to 7"),
            }
        }
        ("dscp2prio", _) => require(false, "set,DSCP,PRIORITY"),
        ("prio_tc" | "prio2buffer" | "get_pfc", _) => {
            require(is_list(&|item| number(item, 7).is_some()), "numbers up to 7")
        }
        ("tsa", _) => require(
            is_list(&|item| ["strict", "ets", "vendor"].contains(&item)),
            "strict, ets or vendor",
        ),
        ("tcbw", _) => {
            let total: Option<u32> = items.iter().map(|item| number(item, 100)).sum();
            require(
                items.len() <= PRIORITIES && matches!(total, Some(0 | 100)),
                "shares that add up to 100",
            )
        }
        ("ratelimit", _) => require(is_list(&|item| item.parse::<f64>().is_ok()), "rates in Gb/s"),
        ("dcbx", _) => require(["fw", "os", "get"].contains(&value), "fw or os"),
        ("cable_len" | "buffer_size", _) => {
            require(is_list(&|item| number(item, u32::MAX).is_some()), "whole numbers")
        }
        _ => Ok(None),
    }
}
