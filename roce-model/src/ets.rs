//! The tables of ETS as text, in which `apply` shows and journals them.

use crate::flows::Ets;

const NAMED: [(u8, &str); 2] = [(Ets::STRICT, "strict"), (Ets::VENDOR, "vendor")];

pub fn shares(ets: &Ets) -> String {
    let share = |class: usize| match NAMED.iter().find(|(code, _)| *code == ets.algorithms[class]) {
        Some((_, name)) => name.to_string(),
        None => ets.bandwidth[class].to_string(),
    };
    (0..8).map(share).collect::<Vec<_>>().join(",")
}

pub fn classes(classes: &[u8; 8]) -> String {
    classes.map(|class| class.to_string()).join(",")
}

/// `None` unless `text` is like that of [`shares`].
pub fn with_shares(mut ets: Ets, text: &str) -> Option<Ets> {
    for (class, share) in eight(text)?.into_iter().enumerate() {
        (ets.algorithms[class], ets.bandwidth[class]) =
            match NAMED.iter().find(|(_, name)| *name == share) {
                Some((code, _)) => (*code, 0),
                None => (Ets::SHARED, share.parse().ok()?),
            };
    }
    Some(ets)
}

/// `None` unless `text` is like that of [`classes`].
pub fn with_classes(mut ets: Ets, text: &str) -> Option<Ets> {
    for (priority, class) in eight(text)?.into_iter().enumerate() {
        ets.classes[priority] = class.parse().ok()?;
    }
    Some(ets)
}

fn eight(text: &str) -> Option<[&str; 8]> {
    text.split(',').collect::<Vec<_>>().try_into().ok()
}
