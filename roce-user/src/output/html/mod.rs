//! Self-contained HTML pages. Rust gathers the values, and the templates lay them out.

pub mod capture;
mod charts;
pub mod why;

use std::io::Write;

use anyhow::Result;
use minijinja::syntax::SyntaxConfig;
use minijinja::{AutoEscape, Environment, UndefinedBehavior, Value, context, escape_formatter};
use roce_model::Finding;
use roce_model::listing::abridge;
use roce_model::text::printable;

use super::CommandOptions;

const TEMPLATES: [(&str, &str); 9] = [
    ("capture.html", include_str!("templates/capture.html")),
    ("card.html", include_str!("templates/card.html")),
    ("page.html", include_str!("templates/page.html")),
    ("report.css", include_str!("templates/report.css")),
    ("report.js", include_str!("templates/report.js")),
    ("why.css", include_str!("templates/why.css")),
    ("why_course.html", include_str!("templates/why_course.html")),
    ("why_ports.html", include_str!("templates/why_ports.html")),
    ("why.html", include_str!("templates/why.html")),
];

/// Every value is escaped for HTML, and control characters in it are made visible.
fn render(out: impl Write, template: &str, values: Value) -> Result<()> {
    let mut pages = Environment::new();
    pages.set_syntax(SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build()?);
    pages.set_undefined_behavior(UndefinedBehavior::Strict);
    pages.set_auto_escape_callback(|_| AutoEscape::Html);
    pages.set_formatter(|out, state, value| match value.as_str() {
        Some(text) if !value.is_safe() => escape_formatter(out, state, &printable(text).into()),
        _ => escape_formatter(out, state, value),
    });
    pages.add_global("version", env!("CARGO_PKG_VERSION"));
    for (name, source) in TEMPLATES {
        pages.add_template(name, source)?;
    }
    pages.get_template(template)?.render_captured_to(values, out)?;
    Ok(())
}

/// The values for `card.html`.
fn cards(findings: &[Finding], options: &CommandOptions) -> Value {
    let card = |finding: Finding| {
        let fix = finding.fix.map(|fix| options.add_to(&fix).to_string());
        context! {
            status => finding.status.name(),
            badge => finding.status.name(),
            heading => format!("{}: {}", finding.kind.id, finding.subject),
            message => finding.message,
            details => [("Likely cause", finding.cause), ("Next step", fix)],
        }
    };
    abridge(findings).into_iter().map(card).collect()
}
