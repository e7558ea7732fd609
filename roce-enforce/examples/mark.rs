use std::time::Duration;

use roce_enforce::datapath::{AttachRequest, Attachment, Idle};
use roce_enforce::model::flows::LiveFlows;
use roce_enforce::model::policy::{Mode, Policy};

/// Gives the RoCE on `interface` DSCP 26 for a second, and returns its flows.
pub fn mark_for_a_second(interface: &str) -> anyhow::Result<LiveFlows> {
    let policy = Policy::parse("[roce]\ndscp = 26\n", "the example")?;
    let mut attachment =
        Attachment::start(AttachRequest::new(&[interface], policy, Mode::Rewrite))?;
    let mut view = attachment.view()?;
    std::thread::sleep(Duration::from_secs(1));

    // Dropping it would detach too. This also reports errors, and waits for the last packet's count.
    attachment.stop()?;
    let mut flows = LiveFlows::default();
    view.read(&mut flows, Idle::Ignored)?;
    Ok(flows)
}

fn main() -> anyhow::Result<()> {
    let interface = std::env::args().nth(1).ok_or(anyhow::anyhow!("name an interface"))?;
    for flow in mark_for_a_second(&interface)?.flows() {
        println!("{:?}: {} packets", flow.key.hosts(), flow.packets());
    }
    Ok(())
}
