//! Whole output, compared with the reviewed copies in `tests/snapshots`.
//!
//! After a change that you meant, run the tests with `INSTA_UPDATE=always` and read `git diff`.

use std::collections::BTreeSet;

use super::{Ran, project, tool};

/// Commands as they were typed, each with its output and exit status.
#[derive(Default)]
pub struct Transcript {
    text: String,
    redactions: Vec<(String, &'static str)>,
}

impl Transcript {
    /// Runs `rocemark` in `directory`, whose name is left out of the transcript.
    pub fn run(&mut self, directory: &str, arguments: &str) {
        let mut command = tool(&format!("rocemark {arguments}"));
        let mut ran = Ran::of(command.current_dir(directory).env("TZ", "UTC"));
        for stream in [&mut ran.out, &mut ran.err] {
            *stream = stream.replace(directory.trim_end_matches('/'), ".");
        }
        self.add(arguments, &ran);
    }

    /// The table and the JSON of one command.
    pub fn table_and_json(directory: &str, arguments: &str) -> Self {
        let mut transcript = Self::default();
        transcript.run(directory, arguments);
        transcript.run(directory, &format!("{arguments} --format json"));
        transcript
    }

    pub fn add(&mut self, arguments: &str, ran: &Ran) {
        self.text += &format!("$ rocemark {arguments}\n{}", ran.out);
        self.text.extend(ran.err.lines().map(|line| format!("[stderr] {line}\n")));
        self.text += &format!("[exit status {}]\n\n", ran.code.unwrap());
    }

    /// Replaces what depends on the run.
    pub fn redact(mut self, pattern: &str, replacement: &'static str) -> Self {
        self.redactions.push((pattern.into(), replacement));
        self
    }

    pub fn assert_matches(&self, name: &str) {
        let mut text = self.text.clone();
        for (pattern, replacement) in &self.redactions {
            text = regex::Regex::new(pattern).unwrap().replace_all(&text, *replacement).into();
        }
        assert_snapshot(name, &text);
    }
}

/// Compares `text` with `tests/snapshots/GROUP/CASE.snap`, given "GROUP/CASE".
pub fn assert_snapshot(name: &str, text: &str) {
    let (group, case) = name.split_once('/').unwrap();
    insta::with_settings!({
        snapshot_path => project("tests/snapshots").join(group),
        prepend_module_to_snapshot => false,
        omit_expression => true,
    }, {
        insta::assert_snapshot!(case, text);
    });
}

/// Each metric of a Prometheus page with its type and the names of its labels, one a line.
pub fn metric_names(page: &str) -> String {
    let describe = |typed: &str| {
        let opening = format!("{}{{", typed.split(' ').next().unwrap());
        let series = page.lines().filter_map(|line| line.strip_prefix(&opening));
        let labels: BTreeSet<&str> = series
            .flat_map(|labels| labels.split(',').filter_map(|label| Some(label.split_once('=')?.0)))
            .collect();
        format!("{typed} {{{}}}\n", Vec::from_iter(labels).join(", "))
    };
    let lines = page.lines().filter_map(|line| line.strip_prefix("# TYPE ")).map(describe);
    BTreeSet::from_iter(lines).into_iter().collect()
}
