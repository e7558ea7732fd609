use std::net::IpAddr;
use std::path::Path;
use std::process::ExitCode;

use anyhow::{Result, anyhow};
use roce_linux::Root;
use roce_linux::host::{Configfs, read_settings};
use roce_model::policy::Policy;

use super::Common;
use super::arguments::Pinned;
use crate::output::self_test::Report;
use crate::sources::probe::self_test::privacy::scrub;
use crate::sources::probe::self_test::{Enforcement, SelfTest};

/// Prove on this node's own NICs that enforcement reaches the wire
#[derive(clap::Args)]
#[command(
    after_help = "It connects each port to another in class 0, and sends about 1 MiB. It tests what is \
attached, or else enforces for its own process only. Nothing stays changed, and the report has no \
address. It exits with 1 if a check fails.

Example:
  sudo rocemark probe self"
)]
pub struct ProbeSelf {
    /// Test only the RoCE ports with these addresses [default: the rails]
    #[arg(long, value_name = "ADDR", value_delimiter = ',')]
    from: Vec<IpAddr>,
    #[command(flatten)]
    pinned: Pinned,
}

impl ProbeSelf {
    pub fn run(self, common: &Common) -> Result<ExitCode> {
        let root = common.root()?;
        let host = root.text("/proc/sys/kernel/hostname").or_else(|| root.text("/etc/hostname"));
        // An error is pasted too, and may quote the policy.
        self.test(common, &root, host.as_deref())
            .map_err(|error| anyhow!(scrub(&format!("{error:#}"), host.as_deref())))
    }

    fn test(&self, common: &Common, root: &Root, name: Option<&str>) -> Result<ExitCode> {
        let (attached, in_force) =
            Enforcement::attached(root, self.pinned.pins_for(common))?.unzip();
        let mut policy = choose_policy(common, in_force.flatten(), name)?;
        let host = read_settings(root, &policy.host.exclude, Configfs::AsFound);
        let test = SelfTest::new(root, &host, &self.from, &policy)?;
        let enforcement = attached.unwrap_or_else(|| Enforcement::own(root, &mut policy, name));
        let tests = test.run(&enforcement, &policy)?;
        let report = Report::new(&host, enforcement.origin(), &tests, test.not_rails, &policy);
        drop(enforcement);
        common.print(|out| Ok(out.self_test(&report)?))?;
        Ok(common.judged(&report.findings))
    }
}

fn choose_policy(common: &Common, in_force: Option<Policy>, host: Option<&str>) -> Result<Policy> {
    if in_force.is_some() && common.policy.is_some() {
        log::warn!("the policy in force is tested, and not that of --policy");
    }
    let policy = in_force.map_or_else(|| common.load_policy(), Ok)?;
    // The file may be named after the node.
    let path = policy.path.as_deref().map(|path| path.to_string_lossy());
    if path.is_none_or(|path| scrub(&path, host) == path) {
        common.announce(&policy);
    } else {
        // A path that is no file is printed as FILE.
        common.repeated.borrow_mut().set_policy(Path::new(""));
    }
    Ok(policy)
}
