//! What to do about a finding or a cause: advice and commands, kept apart until they are printed.

use std::fmt;

use serde::{Serialize, Serializer};

use crate::policy::Mode;

/// It stands for the file that a command needs, until one is given.
const ANY_FILE: &str = "FILE";

/// Advice and commands, in the order in which they are read.
///
/// Plain advice converts from a string, and [`fix!`](crate::fix!) joins it with commands. A rocemark
/// command must be a [`Rocemark`], so that it can be printed with the user's own `--policy`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Fix {
    pub parts: Vec<FixPart>,
}

/// One piece of a [`Fix`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum FixPart {
    Advice(String),
    Run(Invocation),
    /// Another program's command, or lines of configuration. They are never broken across lines.
    Verbatim(String),
}

/// The rocemark commands that a fix can name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rocemark {
    Apply,
    Attach,
    Check,
    CheckHost,
    CheckJob,
    CheckSwitch,
    /// `attach --rdma --mode`, which unlike a plain `attach` must be given the policy.
    Enforce(Mode),
    Exec,
    Flows,
    Nic,
    Probe,
    Qps,
    /// With its target.
    Render(&'static str),
    Run,
    Snapshot,
    Status,
    Steer,
    Why,
}

/// A rocemark command with its arguments.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Invocation {
    pub command: Rocemark,
    /// Quoted for a shell.
    pub arguments: Vec<String>,
    /// The file that its output is redirected to, quoted for a shell.
    pub output: Option<String>,
    /// Whether it is printed without backquotes, as a line to paste.
    is_bare: bool,
}

/// Joins advice, commands and other fixes into one [`Fix`].
///
/// ```
/// use roce_model::{Rocemark, fix};
///
/// let fix = fix!["run ", Rocemark::Nic.with("--once"), " on the receiver"];
/// assert_eq!(fix.to_string(), "run `rocemark nic --once` on the receiver");
/// ```
#[macro_export]
macro_rules! fix {
    ($($part:expr),+ $(,)?) => {
        $crate::Fix::default()$(.then($part))+
    };
}

impl Fix {
    /// Another program's command, or lines of configuration.
    pub fn verbatim(text: impl Into<String>) -> Self {
        Self { parts: vec![FixPart::Verbatim(text.into())] }
    }

    pub fn then(mut self, next: impl Into<Self>) -> Self {
        self.parts.extend(next.into().parts);
        self
    }

    pub fn is_empty(&self) -> bool {
        self.parts.is_empty()
    }

    /// Puts `value` wherever `placeholder` stands.
    pub fn fill(mut self, placeholder: &str, value: &str) -> Self {
        for part in &mut self.parts {
            let texts = match part {
                FixPart::Advice(text) | FixPart::Verbatim(text) => std::slice::from_mut(text),
                FixPart::Run(invocation) => &mut invocation.arguments,
            };
            texts.iter_mut().for_each(|text| *text = text.replace(placeholder, value));
        }
        self
    }
}

impl Rocemark {
    /// The command with `arguments`, which must be quoted for a shell.
    pub fn with(self, arguments: impl Into<String>) -> Invocation {
        let mut invocation = Invocation::from(self);
        invocation.arguments.retain(|argument| argument != ANY_FILE);
        invocation.arguments.push(arguments.into());
        invocation
    }

    /// The command without backquotes, as a line to paste.
    pub fn bare(self) -> Invocation {
        Invocation::from(self).bare()
    }

    fn subcommand(self) -> &'static str {
        match self {
            Self::Apply => "apply",
            Self::Attach | Self::Enforce(_) => "attach",
            Self::Check => "check",
            Self::CheckHost => "check host",
            Self::CheckJob => "check job",
            Self::CheckSwitch => "check switch",
            Self::Exec => "exec",
            Self::Flows => "flows",
            Self::Nic => "nic",
            Self::Probe => "probe",
            Self::Qps => "qps",
            Self::Render(_) => "render",
            Self::Run => "run",
            Self::Snapshot => "snapshot",
            Self::Status => "status",
            Self::Steer => "steer",
            Self::Why => "why",
        }
    }
}

impl Invocation {
    /// Without backquotes, as a line to paste.
    pub fn bare(self) -> Self {
        Self { is_bare: true, ..self }
    }

    /// With its output redirected to the absolute path `file`.
    pub fn into_file(self, file: &str) -> Self {
        Self { output: Some(file.into()), ..self }
    }
}

impl From<Rocemark> for Invocation {
    fn from(command: Rocemark) -> Self {
        let arguments = match command {
            Rocemark::Enforce(mode) => vec![format!("--rdma --mode {}", mode.name())],
            Rocemark::CheckSwitch => vec![ANY_FILE.into()],
            _ => Vec::new(),
        };
        Self { command, arguments, output: None, is_bare: false }
    }
}

impl From<Invocation> for Fix {
    fn from(invocation: Invocation) -> Self {
        Self { parts: vec![FixPart::Run(invocation)] }
    }
}

impl From<Rocemark> for Fix {
    fn from(command: Rocemark) -> Self {
        Invocation::from(command).into()
    }
}

impl From<String> for Fix {
    fn from(advice: String) -> Self {
        Self { parts: Vec::from_iter((!advice.is_empty()).then_some(FixPart::Advice(advice))) }
    }
}

impl From<&str> for Fix {
    fn from(advice: &str) -> Self {
        advice.to_owned().into()
    }
}

impl fmt::Display for Invocation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let quote = if self.is_bare { "" } else { "`" };
        write!(f, "{quote}rocemark {}", self.command.subcommand())?;
        if let Rocemark::Render(target) = self.command {
            write!(f, " {target}")?;
        }
        self.arguments.iter().try_for_each(|argument| write!(f, " {argument}"))?;
        if let Some(file) = &self.output {
            write!(f, " > {file}")?;
        }
        f.write_str(quote)
    }
}

impl fmt::Display for FixPart {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Advice(text) | Self::Verbatim(text) => f.write_str(text),
            Self::Run(invocation) => invocation.fmt(f),
        }
    }
}

impl fmt::Display for Fix {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.parts.iter().try_for_each(|part| part.fmt(f))
    }
}

/// Programs get it as one string.
impl Serialize for Fix {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}
