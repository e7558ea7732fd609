//! The arguments of `dcb` (iproute2 6.1, dcb/dcb_*.c), which takes any start of a keyword.

use roce_model::policy::Dscp;
use roce_model::policy::dscp::parse_integer;

use super::Effect;
use super::shell::is_known;

/// What follows a keyword.
#[derive(Clone, Copy)]
enum Takes {
    Nothing,
    Word(Operand),
    /// One or more of KEY:VALUE.
    Map(Operand, Operand),
}

#[derive(Clone, Copy)]
enum Operand {
    UpTo(i64),
    /// A priority or a class, or `all`.
    Index,
    Dscp,
    OneOf(&'static [&'static str]),
    /// With a unit.
    Amount,
}

const SWITCH: Operand = Operand::OneOf(&["on", "off"]);
const PRIORITY: Operand = Operand::UpTo(7);
const ALGORITHMS: Takes =
    Takes::Map(Operand::Index, Operand::OneOf(&["strict", "cbs", "ets", "vendor"]));
const SHARES: Takes = Takes::Map(Operand::Index, Operand::UpTo(100));
const BY_PRIORITY: Takes = Takes::Map(Operand::Index, PRIORITY);
const BY_NUMBER: Takes = Takes::Map(Operand::UpTo(0xffff), PRIORITY);

type Keywords = &'static [(&'static str, Takes)];

/// Each object, its commands that change something, and their keywords.
const OBJECTS: [(&str, &[&str], Keywords); 6] = [
    (
        "app",
        &["add", "del", "replace"],
        &[
            ("default-prio", Takes::Word(PRIORITY)),
            ("ethtype-prio", BY_NUMBER),
            ("dscp-prio", Takes::Map(Operand::Dscp, PRIORITY)),
            ("stream-port-prio", BY_NUMBER),
            ("dgram-port-prio", BY_NUMBER),
            ("port-prio", BY_NUMBER),
            ("pcp-prio", Takes::Map(Operand::Amount, PRIORITY)),
        ],
    ),
    (
        "buffer",
        &["set"],
        &[
            ("prio-buffer", BY_PRIORITY),
            ("buffer-size", Takes::Map(Operand::Index, Operand::Amount)),
        ],
    ),
    (
        "dcbx",
        &["set"],
        &[
            ("host", Takes::Nothing),
            ("lld-managed", Takes::Nothing),
            ("cee", Takes::Nothing),
            ("ieee", Takes::Nothing),
            ("static", Takes::Nothing),
        ],
    ),
    (
        "ets",
        &["set"],
        &[
            ("willing", Takes::Word(SWITCH)),
            ("tc-tsa", ALGORITHMS),
            ("reco-tc-tsa", ALGORITHMS),
            ("tc-bw", SHARES),
            ("pg-bw", SHARES),
            ("reco-tc-bw", SHARES),
            ("prio-tc", BY_PRIORITY),
            ("reco-prio-tc", BY_PRIORITY),
        ],
    ),
    ("maxrate", &["set"], &[("tc-maxrate", Takes::Map(Operand::Index, Operand::Amount))]),
    (
        "pfc",
        &["set"],
        &[
            ("prio-pfc", Takes::Map(Operand::Index, SWITCH)),
            ("macsec-bypass", Takes::Word(SWITCH)),
            ("delay", Takes::Word(Operand::UpTo(0xffff))),
        ],
    ),
];
/// Later releases have these too. They set nothing that is judged here.
const NEWER_OBJECTS: [&str; 2] = ["apptrust", "rewr"];

impl Operand {
    fn fits(self, word: &str) -> bool {
        let is_up_to =
            |most| parse_integer(word).is_some_and(|number| (0..=most).contains(&number));
        match self {
            _ if !is_known(word) => true,
            Self::UpTo(most) => is_up_to(most),
            Self::Index => word == "all" || is_up_to(7),
            Self::Dscp => word == "all" || is_up_to(63) || Dscp::from_name(word).is_some(),
            Self::OneOf(words) => words.contains(&word),
            Self::Amount => word.starts_with(|c: char| c.is_ascii_digit()),
        }
    }
}

/// What the command sets, or why it fails.
pub fn effects(arguments: &[String]) -> Result<Vec<Effect>, String> {
    let mut words = arguments.iter().map(String::as_str).peekable();
    while let Some(option) = words.next_if(|word| word.starts_with('-')) {
        if ["-n", "--netns", "-b", "--batch"].contains(&option) {
            words.next();
        }
    }
    let is_plain = |word: &&str| is_known(word) && *word != "help" && !NEWER_OBJECTS.contains(word);
    let Some(given) = words.next().filter(is_plain) else { return Ok(Vec::new()) };
    let (object, verbs, keywords) = OBJECTS
        .into_iter()
        .find(|(name, ..)| name.starts_with(given))
        .ok_or(format!("dcb has no object {given}"))?;
    let only_reads = |verb: &&str| "show".starts_with(verb) || "flush".starts_with(verb);
    let Some(verb) = words.next().filter(|verb| is_plain(verb) && !only_reads(verb)) else {
        return Ok(Vec::new());
    };
    let verb = verbs
        .iter()
        .find(|own| own.starts_with(verb))
        .ok_or(format!("dcb {object} has no command {verb}"))?;
    let (Some("dev"), Some(link)) = (words.next(), words.next()) else {
        return Err(format!("dcb {object} {verb} needs `dev` and an interface first"));
    };

    let mut effects = Vec::new();
    while let Some(word) = words.next().filter(|word| is_known(word)) {
        let known = keywords.iter().find(|(keyword, _)| keyword.starts_with(word));
        let &(keyword, takes) =
            known.ok_or(format!("dcb {object} {verb} has no keyword {word}"))?;
        let refusal = |what: &str| format!("dcb does not take \"{what}\" after {keyword}");
        match takes {
            Takes::Nothing => {}
            Takes::Word(value) => {
                let word = words.next().unwrap_or_default();
                value.fits(word).then_some(()).ok_or_else(|| refusal(word))?;
            }
            Takes::Map(keys, values) => {
                let is_entry = |word: &&str| word.contains(':') || !is_known(word);
                if !words.peek().is_some_and(is_entry) {
                    return Err(refusal(words.peek().unwrap_or(&"")));
                }
                while let Some(entry) = words.next_if(is_entry) {
                    let (key, value) = entry.split_once(':').unwrap_or((entry, entry));
                    (keys.fits(key) && values.fits(value))
                        .then_some(())
                        .ok_or_else(|| refusal(entry))?;
                    if *verb != "del" {
                        effects.extend(effect(link, keyword, key, value));
                    }
                }
            }
        }
    }
    Ok(effects)
}

fn effect(link: &str, keyword: &str, key: &str, value: &str) -> Option<Effect> {
    let number = |word| u8::try_from(parse_integer(word)?).ok();
    match keyword {
        "prio-pfc" if !is_known(key) || !is_known(value) => Some(Effect::UnseenPfc),
        "prio-pfc" => {
            let bits = number(key).map_or(u8::MAX, |priority| 1 << priority);
            let (on, off) = if value == "on" { (bits, 0) } else { (0, bits) };
            Some(Effect::Pfc { link: link.into(), on, off })
        }
        "dscp-prio" if !is_known(key) || !is_known(value) || key == "all" => {
            Some(Effect::UnseenPriority)
        }
        "dscp-prio" => {
            let dscp = number(key).or(Dscp::from_name(key).map(Dscp::value))?;
            Some(Effect::Priority { dscp, priority: number(value)? })
        }
        _ => None,
    }
}
