//! Whether the verbs kprobe corrected the request. That tells only what the driver was given.

use roce_model::policy::Mode;
use roce_model::self_test::Transport::Rc;
use roce_model::self_test::{Absence, Defect, Rewriting, Run};
use roce_model::{Fix, Rocemark, fix};

use super::Outcome;

pub(super) fn judge(run: &Run) -> Outcome {
    let dscp = run.dscp;
    let defect = match &run.rewriting {
        Rewriting::Absent(absence) => return absent(absence),
        Rewriting::Expected(defect) => *defect,
    };
    let message = match run.given {
        Some(given) if given.dscp() == dscp => {
            let message =
                format!("an RC queue pair asked for class 0, and the driver got DSCP {dscp}");
            return Outcome::proven(Rc, message).found(format!("ToS {given}"));
        }
        Some(given) => {
            format!(
                "an RC queue pair asked for class 0, and the driver got DSCP {}, not {dscp}",
                given.dscp()
            )
        }
        None if has_failed(run) => {
            "the verbs kprobe did not act on an RC queue pair in class 0".into()
        }
        None => {
            return Outcome::not_testable("the verbs kprobe's record of the queue pair cannot be read")
                .fix("run as root, with the --pin-dir of what is attached; an agent without one keeps its records to itself");
        }
    };
    let (cause, fix) = explain(defect);
    Outcome::failed(Rc, message).cause(cause).fix(fix)
}

/// Whether a rewrite was due, and is known not to have been made.
pub(super) fn has_failed(run: &Run) -> bool {
    let Rewriting::Expected(defect) = run.rewriting else { return false };
    let arrived = run.way.as_ref().ok().and_then(|way| way.connection.as_ref().ok());
    // Without the kprobes on the return there is no record, and the rewrite is still made.
    let is_in_class = arrived.is_some_and(|it| it.tos.iter().all(|tos| tos.dscp() == run.dscp));
    run.given.map_or(defect.is_some() && !is_in_class, |given| given.dscp() != run.dscp)
}

/// Whether a rule that could not be read may have given the connection another class than it asked for.
pub(super) fn may_have_chosen_another(run: &Run) -> bool {
    matches!(run.rewriting, Rewriting::Absent(Absence::Unknown | Absence::LeftByPolicy))
        && run.given.is_none_or(|given| given.dscp() != run.dscp)
}

pub(super) fn chosen_by_a_rule(message: String) -> Outcome {
    Outcome::not_testable(message)
        .cause("a rule of what is attached may give this connection a class of its own")
        .fix("run as root, with the --pin-dir of what is attached")
}

fn explain(defect: Option<Defect>) -> (&'static str, Fix) {
    let again = || fix!["attach again, as ", Rocemark::Status, " says"];
    match defect {
        Some(Defect::CannotWrite) => (
            "lockdown or a missing capability lets the verbs kprobe only observe",
            without_writing(),
        ),
        Some(Defect::Detached) => ("the verbs kprobe is no longer on ib_uverbs", again()),
        Some(Defect::NewDevice) => ("the device came after the verbs kprobe was attached", again()),
        None => {
            ("the verbs kprobe did not correct this driver's request", "please report this".into())
        }
    }
}

fn without_writing() -> Fix {
    fix!["give jobs their class with ", Rocemark::Exec, " or the scheduler's hook"]
}

pub(super) fn absent(absence: &Absence) -> Outcome {
    let (cause, fix): (&str, Fix) = match absence {
        Absence::Observes => (
            "what is attached only observes",
            fix!["run ", Rocemark::Enforce(Mode::Fill), ", or detach it, and test again"],
        ),
        Absence::Lockdown => {
            ("the kernel is in lockdown, as under Secure Boot, and lets no kprobe write", without_writing())
        }
        Absence::NoPrivilege => ("the verbs kprobe needs CAP_SYS_ADMIN", "run as root (sudo)".into()),
        Absence::Unavailable(error) => (error, without_writing()),
        Absence::Excluded => {
            ("what is attached excludes this device", "attach without that --exclude".into())
        }
        Absence::MisreadsTos => (
            "this driver would take a ToS byte for a DSCP",
            "use Broadcom's own driver or Linux 6.13; if the class arrives right, list the device under `takes_tos`".into(),
        ),
        Absence::LeftByPolicy => (
            "the policy allows class 0, or has a rule that may match this process",
            "test under a policy that gives it a class".into(),
        ),
        Absence::Unknown => (
            "what is attached does not say that it corrects this process",
            "run as root, with the --pin-dir of what is attached".into(),
        ),
    };
    Outcome::not_testable("nothing rewrites here, so the connection asked for its class itself")
        .cause(cause)
        .fix(fix)
}
