//! The parts of the manual that list findings, causes, metrics and counters, in Markdown.

use roce_audit::kinds;
use roce_model::{CauseId, Kind, Metric, Split};
use strum::{EnumMessage, VariantArray};

use super::metric_families;

/// Each part, with the name of its place in the manual.
pub fn parts() -> [(&'static str, String); 6] {
    let gaps = roce_diagnose::gap_kinds().chain(kinds::OF_HOOKS.iter().copied());
    [
        ("symptoms", raised(roce_diagnose::symptom_kinds())),
        ("gaps", raised(gaps)),
        ("settings", checks()),
        ("causes", causes()),
        ("metrics", metrics()),
        ("counters", counters()),
    ]
}

fn raised(kinds: impl Iterator<Item = &'static Kind>) -> String {
    let item = |kind: &Kind| {
        let star = if kind.has_episodes() { "\\*" } else { "" };
        format!("- `{}`{star}: {} ({})\n", kind.id, kind.raised, kind.statuses)
    };
    kinds.map(item).collect()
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
    let section = |(command, kinds): (&str, &[&Kind])| {
        let items = kinds.iter().map(|kind| format!("- `{}`: {}\n", kind.id, kind.raised));
        format!("### `{command}`\n\n{}", items.collect::<String>())
    };
    commands.map(section).join("\n")
}

fn causes() -> String {
    let item = |id: &CauseId| {
        format!("- `{}`: {}\n", id.name(), id.get_documentation().unwrap_or_default())
    };
    CauseId::VARIANTS.iter().map(item).collect()
}

/// Families in a row that have the same labels stand under one item.
fn metrics() -> String {
    let mut list = String::new();
    for families in metric_families::ALL.chunk_by(|one, next| one.labels == next.labels) {
        let labels = families[0].labels.join(", ");
        if let [family] = families {
            list += &format!("- `{}{{{labels}}}`: {}\n", family.name, family.help);
            continue;
        }
        list += &match labels.as_str() {
            "" => "- With no labels:\n".into(),
            labels => format!("- With `{{{labels}}}`:\n"),
        };
        for family in families {
            list += &format!("  - `{}`: {}\n", family.name, family.help);
        }
    }
    list
}

fn counters() -> String {
    let of_ports: Vec<Metric> = Metric::of_ports().collect();
    let item = |metric: &Metric| {
        let note = match metric.split() {
            _ if !of_ports.contains(metric) => " (only as an input)",
            Split::Priority => " (by priority)",
            _ => "",
        };
        format!("- `{}`{note}: {}\n", metric.name(), metric.help())
    };
    let is_seen = |metric: &&Metric| of_ports.contains(metric) || metric.fits_a_column();
    Metric::ALL.iter().filter(is_seen).map(item).collect()
}
