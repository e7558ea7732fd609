//! Judges what a script or a unit would set up for lossless RoCE.

mod dcb;
mod mlnx_qos;
pub mod saved;
pub(crate) mod shell;
mod unit;

use std::collections::BTreeMap;

use roce_formats::input;
use roce_model::job::CLASS_VARIABLES;
use roce_model::listing::Findings;
use roce_model::policy::dscp::parse_integer;
use roce_model::policy::{Lane, Policy, Tos, Trust, priority_list};
use roce_model::{Finding, Kind, Rocemark, Status, fix};

use self::mlnx_qos::Refusal;
use self::shell::{Shell, ShellCommand, is_known};
use crate::kinds;

/// A file without any of these sets nothing that is judged here.
const WORDS: [&str; 9] = [
    "mlnx_qos",
    "MLNX_QOS",
    "dcb ",
    "ecn/roce_",
    "_roce_tos",
    "traffic_class",
    "TRAFFIC_CLASS",
    "NCCL_IB_TC",
    "rocemark ",
];
const QUOTED_CHARACTERS: usize = 120;

/// What a script sets.
#[derive(Default)]
pub struct Review {
    pub sets_pfc: bool,
    pub sets_tos: bool,
    /// It makes the NIC trust DSCP with NVIDIA's tool, which maps each DSCP to its top three bits.
    pub trusts_dscp: bool,
    /// A bit for each DSCP that it gives a priority, or may.
    pub mapped: u64,
}

/// What one command sets.
pub enum Effect {
    /// Priorities that are turned on and off, a bit for each.
    Pfc {
        link: String,
        on: u8,
        off: u8,
    },
    UnseenPfc,
    Trust(String),
    Priority {
        dscp: u8,
        priority: u8,
    },
    UnseenPriority,
    Tos(String),
    /// By rocemark, and so by the policy.
    PolicysTos,
    WholePolicy,
    /// A value for the file that turns DCQCN on.
    Dcqcn {
        file: String,
        value: String,
    },
}

/// Whether it does more than set a job's variables.
pub fn sets_a_host(text: &str) -> bool {
    WORDS.iter().any(|word| text.contains(word) && !word.starts_with(char::is_uppercase))
}

pub fn is_relevant(text: &str) -> bool {
    WORDS.iter().any(|word| text.contains(word))
}

/// Adds the script's faults to `findings`. `text` is as it was saved, and `subject` ends in its name.
pub fn review(text: &str, subject: &str, policy: &Policy, findings: &mut Findings) -> Review {
    if let Some(flaw) = saved::flaw(text, subject) {
        let finding = Finding::new(
            kinds::CANNOT_RUN,
            Status::Fail,
            subject,
            format!("the script cannot run: {flaw}"),
        );
        findings
            .push(finding.fix(
                "save it as UTF-8 with LF line ends and no byte order mark, as dos2unix does",
            ));
    }
    let text = &input::decode(text.as_bytes());
    let mut judge = ScriptJudge::new(subject, policy, findings);
    if !is_relevant(text) {
        return judge.finish();
    }
    let first_line = text.lines().next().unwrap_or_default();
    let has_interpreter = first_line.starts_with("#!");
    if has_interpreter && !saved::is_for_a_shell(first_line) {
        judge.unread("it is not a shell script, so its commands were not judged".into());
        return judge.finish();
    }
    let script = if has_interpreter { text.clone() } else { unit::commands(text) };
    let mut shell = Shell::default();
    shell.read(&script, &mut |command| judge.command(command));
    if let Some(line) = shell.unparsed {
        judge.unread(format!(
            "line {line} is not understood as shell, so commands may have been missed"
        ));
    }
    judge.finish()
}

/// The lossless priorities of a link so far.
#[derive(Default)]
struct PfcSoFar {
    on: u8,
    off: u8,
    /// The last command that set them.
    quoted: String,
}

/// Judges a script's commands one by one, and adds up what they set.
pub struct ScriptJudge<'a> {
    subject: &'a str,
    policy: &'a Policy,
    lanes: Vec<Lane>,
    findings: &'a mut Findings,
    review: Review,
    links: BTreeMap<String, PfcSoFar>,
    /// What the next finding quotes.
    quoted: String,
}

impl<'a> ScriptJudge<'a> {
    pub fn new(subject: &'a str, policy: &'a Policy, findings: &'a mut Findings) -> Self {
        Self {
            subject,
            policy,
            lanes: policy.lanes(),
            findings,
            review: Review::default(),
            links: BTreeMap::new(),
            quoted: String::new(),
        }
    }

    pub fn quote(&mut self, text: &str) {
        let words = text
            .split_whitespace()
            .filter(|word| *word != "\\")
            .flat_map(|word| " ".chars().chain(word.chars()));
        self.quoted = words.skip(1).take(QUOTED_CHARACTERS).collect();
    }

    fn flag(&mut self, kind: &'static Kind, status: Status, message: &str, fix: String) {
        let message = &message[..message.floor_char_boundary(2 * QUOTED_CHARACTERS)];
        let message = format!("{message}: `{}`", self.quoted);
        self.findings.push(Finding::new(kind, status, self.subject, message).fix(fix));
    }

    fn unread(&mut self, message: String) {
        let finding = Finding::new(kinds::NOT_JUDGED, Status::Unknown, self.subject, message);
        self.findings.push(finding.fix(fix!["run ", Rocemark::CheckHost, " on a node afterwards"]));
    }

    fn command(&mut self, command: &ShellCommand<'_>) {
        self.quote(command.text);
        let effects = if let Some(arguments) = command.arguments_of("mlnx_qos") {
            self.of_mlnx_qos(arguments)
        } else if let Some(arguments) = command.arguments_of("dcb") {
            dcb::effects(arguments).unwrap_or_else(|why| self.bad_option(&why, "dcb help"))
        } else {
            Vec::from_iter(other_effect(command))
        };
        if command.hides_errors && !effects.is_empty() {
            let fix = "remove that, so that the unit fails when the setting does".into();
            self.flag(
                kinds::HIDDEN_ERRORS,
                Status::Warn,
                "`|| true` turns a failure into success",
                fix,
            );
        }
        // A function or a case that only turns PFC off is one that undoes the script.
        let turns_on = effects.iter().any(|effect| matches!(effect, Effect::Pfc { on: 1.., .. }));
        for effect in effects {
            if turns_on || !command.is_optional || !matches!(effect, Effect::Pfc { .. }) {
                self.effect(effect);
            }
        }
    }

    pub fn of_mlnx_qos(&mut self, arguments: &[String]) -> Vec<Effect> {
        match mlnx_qos::effects(arguments) {
            Ok(effects) => return effects,
            Err(Refusal::Ecn) => {
                let message = "mlnx_qos has no --ecn option, so the whole command fails";
                self.flag(kinds::MLNX_QOS_ECN, Status::Fail, message, self.dcqcn_fix());
            }
            Err(Refusal::LongPfcList(entries)) => {
                let message = format!("the PFC list has {entries} entries for 8 priorities");
                self.flag(kinds::PFC_BITMAP, Status::Fail, &message, self.pfc_fix());
            }
            Err(Refusal::Other(why)) => return self.bad_option(&why, "mlnx_qos --help"),
        }
        Vec::new()
    }

    fn bad_option(&mut self, why: &str, help: &str) -> Vec<Effect> {
        let message = format!("{why}, so the whole command fails");
        self.flag(kinds::BAD_OPTION, Status::Fail, &message, format!("see `{help}`"));
        Vec::new()
    }

    pub fn effect(&mut self, effect: Effect) {
        let trust = self.policy.host.trust.name();
        match effect {
            Effect::Pfc { link, on, off } => {
                self.review.sets_pfc |= on != 0;
                let pfc = self.links.entry(link).or_default();
                *pfc = PfcSoFar {
                    on: pfc.on & !off | on,
                    off: pfc.off & !on | off,
                    quoted: self.quoted.clone(),
                };
            }
            Effect::UnseenPfc => {
                self.review.sets_pfc = true;
                let message = "the PFC list comes from a variable whose value is out of sight";
                self.flag(kinds::PFC_BITMAP, Status::Unknown, message, self.pfc_fix());
            }
            Effect::Trust(found) if found != trust => {
                let message =
                    format!("the NIC is told to trust {found}, and the policy says {trust}");
                self.flag(kinds::TRUST, Status::Fail, &message, format!("make it trust {trust}"));
            }
            Effect::Priority { dscp, priority } => {
                self.review.mapped |= 1 << dscp;
                let lane = self.lanes.iter().find(|lane| lane.dscp.value() == dscp);
                let wanted = lane.map_or(priority, |lane| lane.priority);
                if wanted == priority {
                    return;
                }
                let message = format!(
                    "DSCP {dscp} is given priority {priority}, and the policy says {wanted}"
                );
                self.flag(
                    kinds::DSCP_PRIORITY,
                    Status::Fail,
                    &message,
                    format!("give it {wanted}"),
                );
            }
            Effect::Tos(value) => self.tos(&value),
            Effect::PolicysTos => self.review.sets_tos = true,
            Effect::WholePolicy => (self.review.sets_tos, self.review.mapped) = (true, u64::MAX),
            Effect::Dcqcn { file, value }
                if value == "0"
                    && self
                        .lanes
                        .iter()
                        .any(|lane| file.ends_with(&format!("/{}", lane.priority))) =>
            {
                self.flag(
                    kinds::DCQCN,
                    Status::Fail,
                    "it turns DCQCN off for RoCE's priority",
                    self.dcqcn_fix(),
                );
            }
            Effect::Dcqcn { file, value }
                if value == "0" && !file.rsplit('/').next().is_some_and(is_known) =>
            {
                self.flag(
                    kinds::DCQCN,
                    Status::Unknown,
                    "it turns DCQCN off for a priority that is out of sight",
                    self.dcqcn_fix(),
                );
            }
            Effect::Trust(found) => self.review.trusts_dscp |= found == Trust::Dscp.name(),
            Effect::UnseenPriority => self.review.mapped = u64::MAX,
            Effect::Dcqcn { .. } => {}
        }
    }

    fn tos(&mut self, value: &str) {
        let roce = &self.policy.roce;
        // This takes the device-wide class away.
        if value == "-1" {
            return;
        }
        self.review.sets_tos = true;
        let has_lane = |tos: Tos| self.lanes.iter().any(|lane| lane.dscp == tos.dscp());
        let (status, message) =
            match parse_integer(value).and_then(|number| u8::try_from(number).ok()).map(Tos) {
                Some(tos) if roce.allows(tos.dscp()) || has_lane(tos) => return,
                Some(tos) => (
                    Status::Fail,
                    format!("ToS {tos} is DSCP {}, and the policy says {}", tos.dscp(), roce.dscp),
                ),
                None if is_known(value) => {
                    (Status::Fail, "the value is no ToS byte from 0 to 255".into())
                }
                None => (
                    Status::Unknown,
                    "the ToS comes from a variable whose value is out of sight".into(),
                ),
            };
        self.flag(kinds::WRONG_TOS, status, &message, format!("write {}", roce.tos()));
    }

    fn pfc_fix(&self) -> String {
        let wanted = self.policy.host.pfc;
        let flags: Vec<String> =
            (0..8).map(|priority| (wanted >> priority & 1).to_string()).collect();
        format!(
            "turn on {} and no other; a list starts at priority 0: {}",
            priority_list(wanted),
            flags.join(",")
        )
    }

    fn dcqcn_fix(&self) -> String {
        let files = |at: &u8| format!("roce_np/enable/{at} and roce_rp/enable/{at}");
        let files: Vec<String> = self.policy.data_priorities().iter().map(files).collect();
        format!("write 1 to /sys/class/net/IFACE/ecn/{}", files.join(", "))
    }

    /// PFC is judged as the last command leaves it.
    pub fn finish(mut self) -> Review {
        let wanted = self.policy.host.pfc;
        for PfcSoFar { on, off, quoted } in std::mem::take(&mut self.links).into_values() {
            if on & !wanted != 0 || off & wanted != 0 {
                self.quoted = quoted;
                let (found, wanted) = (priority_list(on), priority_list(wanted));
                let message =
                    format!("PFC is turned on for priority {found}, and the policy says {wanted}");
                self.flag(kinds::PFC_BITMAP, Status::Fail, &message, self.pfc_fix());
            }
        }
        self.review
    }
}

fn other_effect(command: &ShellCommand<'_>) -> Option<Effect> {
    if let Some(arguments) = command.arguments_of("cma_roce_tos") {
        let at = arguments.iter().position(|word| word.starts_with("-t"))?;
        let attached = Some(&arguments[at][2..]).filter(|value| !value.is_empty());
        return Some(Effect::Tos(attached.or(arguments.get(at + 1).map(String::as_str))?.into()));
    }
    if let Some(arguments) = command.arguments_of("rocemark") {
        return arguments.iter().find_map(|word| match word.as_str() {
            "apply" => Some(Effect::WholePolicy),
            "exec" => Some(Effect::PolicysTos),
            _ => None,
        });
    }
    // As an assignment, an argument of a launcher, or a line that is written to a file.
    let is_message = command.arguments_of("echo").is_some() && command.output.is_none();
    let mut assignments = command.words.iter().filter_map(|word| word.split_once('='));
    if let Some((_, value)) = assignments.find(|(name, _)| CLASS_VARIABLES.contains(name)) {
        return (!is_message && command.arguments_of("grep").is_none())
            .then(|| Effect::Tos(value.trim_end_matches("\\n").into()));
    }

    let file = command.output.as_deref()?;
    let printed = command.arguments_of("echo").or(command.arguments_of("printf"));
    let value = printed
        .and_then(<[String]>::last)
        .map_or("$(...)", |word| word.trim_end_matches("\\n").trim());
    if file.contains("ecn/roce_") || file.contains("p/enable/") {
        return Some(Effect::Dcqcn { file: file.into(), value: value.into() });
    }
    // The device-wide file also takes "tclass=N,dst_ip=...".
    let class = value.split(',').find_map(|part| part.strip_prefix("tclass=")).unwrap_or(value);
    (file.ends_with("default_roce_tos") || file.ends_with("traffic_class"))
        .then(|| Effect::Tos(class.into()))
}
