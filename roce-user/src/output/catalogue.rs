//! Every kind of finding, as the manual's tables.

use roce_audit::kinds;
use roce_model::{CauseId, Kind};
use strum::{EnumMessage, VariantArray};

/// The tables of the findings page, each with the name of its place there.
pub fn tables() -> [(&'static str, String); 4] {
    let gaps = roce_diagnose::gap_kinds().chain(kinds::OF_HOOKS.iter().copied());
    [
        ("symptoms", raised(roce_diagnose::symptom_kinds())),
        ("gaps", raised(gaps)),
        ("settings", checks()),
        ("causes", causes()),
    ]
}

fn raised(kinds: impl Iterator<Item = &'static Kind>) -> String {
    let mut table = String::from("| Id | Status | Raised when |\n|---|---|---|\n");
    for kind in kinds {
        let episodes = if kind.has_episodes() { " It has episodes." } else { "" };
        table += &format!("| `{}` | {} | {}{episodes} |\n", kind.id, kind.statuses, kind.raised);
    }
    table
}

fn checks() -> String {
    let commands = [
        ("host", kinds::OF_HOST),
        ("job", kinds::OF_JOB),
        ("switch", kinds::OF_SWITCH),
        ("manifest", kinds::OF_MANIFEST),
        ("fleet", kinds::OF_FLEET),
        ("probe self", &roce_diagnose::self_test::KINDS),
    ];
    let mut table = String::from("| Check | Id | What must hold |\n|---|---|---|\n");
    for (command, kinds) in commands {
        for kind in kinds {
            table += &format!("| `{command}` | `{}` | {} |\n", kind.id, kind.raised);
        }
    }
    table
}

fn causes() -> String {
    let row = |id: &CauseId| {
        format!("| `{}` | {} |\n", id.name(), id.get_documentation().unwrap_or_default())
    };
    format!(
        "| Id | Meaning |\n|---|---|\n{}",
        CauseId::VARIANTS.iter().map(row).collect::<String>()
    )
}
