//! The options of every command: where the policy comes from, and how to print.

use std::cell::RefCell;
use std::io::{self, BufWriter, IsTerminal, Stdout, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use roce_formats::stored::load_policy;
use roce_linux::Root;
use roce_model::policy::Policy;
use roce_model::text::printable_path;
use roce_model::{Finding, any_fail};

use crate::output::{CommandOptions, Format, Gate, Look, Printer, is_closed_pipe};

const SITE_POLICY: &str = "etc/rocemark/policy.toml";

pub type Out = Printer<BufWriter<Stdout>>;

#[derive(clap::Args)]
#[command(next_help_heading = "Common options")]
pub struct Common {
    /// The policy [default: /etc/rocemark/policy.toml; without that, RoCE must be DSCP 26]
    #[arg(long, global = true, value_name = "FILE")]
    pub policy: Option<PathBuf>,
    /// How to print
    #[arg(long, global = true, value_enum, default_value_t, ignore_case = true)]
    pub format: Format,
    /// A tree that holds sys/, proc/ and etc/, such as a container's /host
    #[arg(long, global = true, value_name = "DIR", default_value = "/")]
    pub root: PathBuf,
    /// Log details, also those of the BPF programs
    #[arg(short, long, global = true)]
    pub verbose: bool,
    #[command(flatten)]
    pub gate: Gate,
    /// Commands that judge or change settings always name their policy.
    #[arg(skip)]
    pub is_about_settings: bool,
    /// What the commands in printed fixes must repeat.
    #[arg(skip)]
    pub repeated: RefCell<CommandOptions>,
}

impl Common {
    /// The policy that was named, or else the site's, or else the default. It says which.
    pub fn policy(&self) -> Result<Policy> {
        let policy = self.load_policy()?;
        self.announce(&policy);
        Ok(policy)
    }

    /// The same without a word, for when a pinned policy may go first.
    pub fn load_policy(&self) -> Result<Policy> {
        if let Some(path) = &self.policy {
            return load_policy(path);
        }
        let site = self.site_policy();
        // A link that leads nowhere, or a directory that is closed to us, is not "no policy".
        let is_absent = site.symlink_metadata().is_err_and(|error| {
            matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory)
        });
        if is_absent {
            return Ok(Policy::default());
        }
        load_policy(&site)
            .context("the site's policy cannot be used: mend it, or name another with --policy")
    }

    fn site_policy(&self) -> PathBuf {
        self.root.join(SITE_POLICY)
    }

    /// Has printed fixes use the same policy and tree.
    pub fn repeat_in_fixes(&self, policy: &Policy) {
        let mut repeated = self.repeated.borrow_mut();
        if self.root != Path::new("/") {
            repeated.set_root(&self.root);
        }
        if let Some(path) = &policy.path
            && std::path::absolute(self.site_policy()).is_ok_and(|site| site != *path)
        {
            repeated.set_policy(path);
        }
    }

    /// The same, and says which policy that is, unless the command line does.
    pub fn announce(&self, policy: &Policy) {
        self.repeat_in_fixes(policy);
        let dscp = policy.roce.dscp;
        let Some(path) = &policy.path else {
            if self.is_about_settings || io::stderr().is_terminal() {
                log::info!("policy: the built-in default (RoCE is DSCP {dscp})");
            }
            return;
        };
        if policy.is_from_blank_file() {
            log::warn!("{} is blank, which gives the built-in default", printable_path(path));
        }
        if self.policy.is_none() || self.is_about_settings {
            log::info!("policy: {} (RoCE is DSCP {dscp})", printable_path(path));
        }
    }

    /// Exit status 1 is for failing findings.
    pub fn judged(&self, findings: &[Finding]) -> ExitCode {
        self.gate.note(findings);
        ExitCode::from(u8::from(any_fail(findings)))
    }

    /// For the commands that only watch, and fail only as `--fail-on` says. It hears of the findings
    /// here, as their reader may have gone before they were printed.
    pub fn noted(&self, findings: &[Finding]) -> ExitCode {
        self.gate.note(findings);
        ExitCode::SUCCESS
    }

    /// For a command that writes one thing, whatever `--format` says. `own` is what that is.
    pub fn refuse_other_formats(&self, own: Format, what: &str) -> Result<()> {
        ensure!([Format::Table, own].contains(&self.format), "{what}: leave out --format");
        Ok(())
    }

    pub fn root(&self) -> Result<Root> {
        Root::new(&self.root)
    }

    pub fn printer<W: Write>(&self, out: W) -> Printer<W> {
        let mut printer = Printer::new(out, self.format, Look::of_stdout());
        printer.options = self.repeated.borrow().clone();
        printer.gate = self.gate.clone();
        printer
    }

    /// Runs `print`, and flushes what it wrote. A reader that has gone is no error, so that the
    /// command goes on to its verdict.
    pub fn print(&self, print: impl FnOnce(&mut Out) -> Result<()>) -> Result<()> {
        self.deliver(print).map(drop)
    }

    /// The same, and tells whether the reader took it all.
    pub fn deliver(&self, print: impl FnOnce(&mut Out) -> Result<()>) -> Result<bool> {
        let mut printer = self.printer(BufWriter::with_capacity(1 << 16, io::stdout()));
        match print(&mut printer).and_then(|()| Ok(printer.out.flush()?)) {
            Ok(()) => Ok(true),
            Err(error) if is_closed_pipe(&error) => Ok(false),
            Err(error) => Err(error),
        }
    }
}
