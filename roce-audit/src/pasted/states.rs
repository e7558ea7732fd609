//! The states of pasted ports that no check of RoCE's settings tells of.

use roce_diagnose::detect::link_down;
use roce_model::host::Port;
use roce_model::host::pasted::PastedHost;
use roce_model::{Finding, Status};

pub fn check(host: &PastedHost) -> impl Iterator<Item = Finding> {
    host.infiniband_ports().filter_map(of_infiniband).chain(host.were_down.iter().map(|port| {
        let message = "the text shows it down, and later active";
        Finding::new(link_down::KIND, Status::Warn, port, message)
            .fix("if nobody brought it up, its link flaps: see its cable and the switch's port")
    }))
}

fn of_infiniband(port: &Port) -> Option<Finding> {
    if port.is_active()? {
        return None;
    }
    let state = port.state.as_ref()?;
    let fix = if port.is_down() {
        "if a job needs it, see its cable and the switch's port"
    } else {
        "it has a link: see that a subnet manager runs, with `sminfo`"
    };
    let message = format!("this InfiniBand port is {state}, so it carries nothing");
    Some(Finding::new(link_down::KIND, Status::Warn, port.name(), message).fix(fix))
}
