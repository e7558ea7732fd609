//! Changes that take a link down. No kernel here has a device with dcbnl, so PFC is set on a model
//! of mlx5.

use std::cell::RefCell;
use std::collections::HashMap;
use std::io;
use std::time::Duration;

use roce_enforce::apply::{
    ChangeOutcome, HostAccess, Journal, JournalAccess, Setting, SettingChange, SettingValue, Usage,
    Work, plan,
};
use roce_linux::Root;
use roce_linux::host::{Configfs, read_settings};
use roce_linux::nldev::Listed;
use roce_model::host::{Dcb, QpState, QpType, Snapshot};
use roce_model::policy::Policy;

use crate::support::hosts::Tree;

const TIMEOUT: Duration = Duration::from_secs(60);
const MOMENT: Duration = Duration::from_millis(500);
const TRAINING: Duration = Duration::from_secs(8);
const LACP: Duration = Duration::from_secs(20);

/// After Linux 6.12's en_dcbnl.c: a change of PFC toggles the port, which sysfs shows a moment
/// later. Time passes only in `sleep`.
struct Mlx5 {
    tree: Tree,
    root: Root,
    queue_pairs: HashMap<&'static str, Vec<Listed>>,
    default_routes: Vec<String>,
    /// This link does not train again.
    broken: Option<&'static str>,
    refuses_pfc: bool,
    values: RefCell<HashMap<String, String>>,
    now: RefCell<Duration>,
    toggles: RefCell<Vec<(String, Duration)>>,
}

impl Mlx5 {
    fn new(tree: Tree) -> Self {
        Self {
            root: Root::new(tree.root().as_ref()).unwrap(),
            tree,
            queue_pairs: HashMap::from([("mlx5_0", housekeeping()), ("mlx5_1", housekeeping())]),
            default_routes: vec!["eno1".into()],
            broken: None,
            refuses_pfc: false,
            values: RefCell::default(),
            now: RefCell::default(),
            toggles: RefCell::default(),
        }
    }

    fn host(&self) -> Snapshot {
        let mut host = read_settings(&self.root, &[], Configfs::AsFound);
        for link in host.ports.iter_mut().flat_map(|port| &mut port.links) {
            link.dcb = Some(Dcb { pfc: Some(0), ..Dcb::default() });
            link.link_pause = Some(true);
        }
        host
    }

    fn journal(&self) -> Journal {
        Journal::open(&self.root, None, JournalAccess::Apply(TIMEOUT)).unwrap()
    }

    fn work(&self) -> Work<'_> {
        let host = self.host();
        let mut work = Work::to_apply(self, plan(&host, &Policy::default()));
        work.note_usage(&mut Usage::new(self, &host, &[]));
        work
    }

    fn apply(&self) -> anyhow::Result<()> {
        self.work().carry_out(&mut self.journal(), TIMEOUT)
    }

    fn revert(&self) -> anyhow::Result<()> {
        let mut journal = self.journal();
        Work::to_revert(self, &journal).carry_out(&mut journal, TIMEOUT)
    }

    fn toggled(&self) -> Vec<String> {
        self.toggles.borrow().iter().map(|(link, _)| link.clone()).collect()
    }

    fn shortest_gap(&self) -> Duration {
        self.toggles.borrow().windows(2).map(|pair| pair[1].1 - pair[0].1).min().unwrap()
    }

    fn value(&self, setting: &str) -> Option<String> {
        self.values.borrow().get(setting).cloned()
    }
}

impl HostAccess for Mlx5 {
    fn root(&self) -> &Root {
        &self.root
    }

    fn get(&self, setting: &Setting) -> io::Result<SettingValue> {
        let fresh = match setting {
            Setting::Pfc { .. } | Setting::DscpPriority { .. } => "none",
            Setting::LinkPause { .. } => "rx,tx",
            _ => return self.root.get(setting),
        };
        let text = self.value(&setting.name()).unwrap_or(fresh.into());
        Ok(SettingValue::parse(setting, &text).unwrap())
    }

    fn set(&self, setting: &Setting, value: &SettingValue) -> io::Result<()> {
        match setting {
            Setting::Pfc { .. } if self.refuses_pfc => {
                return Err(io::ErrorKind::InvalidInput.into());
            }
            Setting::Pfc { netdev } => {
                self.toggles.borrow_mut().push((netdev.clone(), *self.now.borrow()));
            }
            Setting::DscpPriority { .. } | Setting::LinkPause { .. } => {}
            _ => return self.root.set(setting, value),
        }
        self.values.borrow_mut().insert(setting.name(), value.to_string());
        Ok(())
    }

    fn queue_pairs(&self, device: &str) -> io::Result<Vec<Listed>> {
        self.queue_pairs.get(device).cloned().ok_or(io::ErrorKind::Other.into())
    }

    fn default_routes(&self) -> io::Result<Vec<String>> {
        Ok(self.default_routes.clone())
    }

    fn sleep(&self, time: Duration) {
        *self.now.borrow_mut() += time;
        for (link, at) in self.toggles.borrow().iter() {
            let since = *self.now.borrow() - *at;
            let is_back = since >= TRAINING && self.broken != Some(link);
            let carrier = if since < MOMENT || is_back { "1" } else { "0" };
            self.tree.0.write(&format!("sys/class/net/{link}/carrier"), carrier);
            let partner = partner_state(link);
            if self.root.exists(&partner) {
                self.tree
                    .0
                    .write(&partner, if since < MOMENT || since >= LACP { "61" } else { "13" });
            }
        }
    }
}

fn partner_state(link: &str) -> String {
    format!("sys/class/net/{link}/bonding_slave/ad_partner_oper_port_state")
}

fn queue_pair(state: QpState, module: Option<&str>, peer_qp: Option<u32>) -> Listed {
    let module = module.map(String::from);
    Listed {
        port: Some(1),
        qp: 100,
        peer_qp,
        kind: QpType::Rc,
        state,
        send_psn: Some(0),
        receive_psn: Some(0),
        thread: None,
        module,
        protection_domain: None,
    }
}

/// What an idle port lists: the kernel's own for management and memory registration.
fn housekeeping() -> Vec<Listed> {
    vec![
        queue_pair(QpState::Rts, Some("ib_core"), None),
        queue_pair(QpState::Rts, Some("mlx5_ib"), None),
    ]
}

fn change(work: &Work<'_>, setting: &str) -> SettingChange {
    work.changes().into_iter().find(|change| change.setting == setting).unwrap()
}

fn use_of(nic: &Mlx5, link: &str) -> Option<String> {
    change(&nic.work(), &format!("{link} PFC priorities")).in_use
}

fn two_cards() -> Tree {
    let tree = Tree::with_card();
    tree.add_port("mlx5_1", "ens2");
    tree.plug("0000:09:00.0", "ens2", Some("mlx5_1"));
    tree
}

#[test]
fn the_dry_run_says_what_takes_an_idle_link_down_and_does_not_warn() {
    let nic = Mlx5::new(Tree::with_card());
    let work = nic.work();
    let interrupting = work.changes().into_iter().filter(|change| change.interrupts_link);
    let described: Vec<String> = interrupting.map(|change| change.description()).collect();
    assert_eq!(described, ["ens1 PFC priorities: can take the link down"]);
    assert_eq!(work.warnings(), [""; 0]);
    nic.apply().unwrap();
    assert!(nic.work().changes().iter().all(|change| change.outcome == ChangeOutcome::Unchanged));
    assert_eq!(*nic.now.borrow(), Duration::ZERO, "a link in no bond is not waited for");
}

#[test]
fn jobs_and_storage_are_uses_and_dead_queue_pairs_are_not() {
    let mut nic = Mlx5::new(Tree::with_card());
    nic.queue_pairs.get_mut("mlx5_0").unwrap().extend([
        queue_pair(QpState::Rts, None, None),
        queue_pair(QpState::Rts, Some("nvme_rdma"), Some(7)),
        queue_pair(QpState::Err, None, Some(8)),
        Listed { port: Some(2), ..queue_pair(QpState::Rts, None, Some(9)) },
    ]);
    assert_eq!(use_of(&nic, "ens1").unwrap(), "2 live queue pairs on mlx5_0");
    assert!(nic.work().warnings()[0].contains("ens1 can take its link down"));
    nic.queue_pairs.clear();
    assert_eq!(use_of(&nic, "ens1").unwrap(), "unknown queue pairs on mlx5_0");
}

#[test]
fn virtual_functions_are_uses_of_their_physical_function() {
    let mut nic = Mlx5::new(Tree::with_card());
    nic.tree.plug("0000:08:00.2", "ens1v0", Some("mlx5_2"));
    nic.tree.link("sys/devices/0000:08:00.0/virtfn0", "../0000:08:00.2");
    nic.queue_pairs.insert("mlx5_2", housekeeping());
    assert_eq!(use_of(&nic, "ens1"), None);
    nic.queue_pairs.insert("mlx5_2", vec![queue_pair(QpState::Rts, None, Some(7))]);
    nic.tree.link("sys/devices/0000:08:00.0/virtfn1", "../0000:08:00.3");
    nic.default_routes = vec!["ens1v0".into()];
    assert_eq!(
        use_of(&nic, "ens1").unwrap(),
        "1 live queue pair on VFs of ens1, 1 VF of ens1 out of view, the default route by ens1v0"
    );
}

#[test]
fn the_default_route_is_found_through_whatever_lies_on_the_link() {
    let mut nic = Mlx5::new(Tree::with_bonded_card());
    nic.tree.link("sys/class/net/bond0/upper_bond0.7", "../bond0.7");
    nic.default_routes = vec!["bond0.7".into()];
    assert_eq!(use_of(&nic, "ens2").unwrap(), "the default route by bond0.7");
    nic.default_routes = vec!["br-ex".into()];
    assert_eq!(use_of(&nic, "ens2"), None);
    nic.tree.link("sys/class/net/bond0/upper_ovs-system", "../ovs-system");
    assert_eq!(use_of(&nic, "ens2").unwrap(), "perhaps the default route by br-ex");
}

#[test]
fn only_idle_leaves_every_setting_of_a_busy_port() {
    let mut nic = Mlx5::new(two_cards());
    let tos = "sys/kernel/config/rdma_cm/mlx5_0/ports/1/default_roce_tos";
    nic.tree.0.write(tos, "0");
    nic.queue_pairs.insert("mlx5_0", vec![queue_pair(QpState::Rts, None, Some(7))]);
    let mut work = nic.work();
    work.skip_ports_in_use();
    assert_eq!(work.warnings(), [""; 0]);
    work.carry_out(&mut nic.journal(), TIMEOUT).unwrap();
    assert_eq!(change(&work, "ens1 PFC priorities").outcome, ChangeOutcome::Skipped);
    assert_eq!(nic.toggled(), ["ens2"]);
    assert!(nic.values.borrow().keys().all(|setting| setting.starts_with("ens2")));
    assert_eq!(nic.tree.0.read(tos), "0");
}

#[test]
fn members_of_a_bond_take_turns_in_both_directions() {
    let of_two_devices = two_cards();
    of_two_devices.bond("bond0", &["ens1", "ens2"]);
    for tree in [Tree::with_bonded_card(), of_two_devices] {
        let nic = Mlx5::new(tree);
        nic.apply().unwrap();
        nic.revert().unwrap();
        assert_eq!(nic.toggled(), ["ens1", "ens2", "ens2", "ens1"]);
        assert!(nic.shortest_gap() > TRAINING);
        assert_eq!(nic.value("ens1 link pause").unwrap(), "rx,tx");
    }
}

#[test]
fn carrier_is_not_enough_where_lacp_was_running() {
    let nic = Mlx5::new(Tree::with_bonded_card());
    nic.tree.0.write(&partner_state("ens1"), "61\n");
    nic.apply().unwrap();
    assert!(nic.shortest_gap() > LACP);
}

#[test]
fn a_member_that_stays_down_protects_the_other_also_from_the_next_run() {
    let mut nic = Mlx5::new(Tree::with_bonded_card());
    nic.broken = Some("ens1");
    let error = nic.apply().unwrap_err().to_string();
    assert!(error.starts_with("ens1 did not come back within 1m"), "{error}");
    assert_eq!(*nic.now.borrow(), TIMEOUT);

    let mut again = nic.work();
    again.carry_out(&mut nic.journal(), TIMEOUT).unwrap();
    let held = change(&again, "ens2 PFC priorities");
    assert_eq!(held.outcome, ChangeOutcome::Refused);
    assert_eq!(held.reason.unwrap(), "not tried, as ens1 of its bond is not back");
    assert!(nic.values.borrow().keys().all(|setting| setting.starts_with("ens1")));

    nic.broken = None;
    nic.sleep(MOMENT);
    nic.apply().unwrap();
    assert_eq!(nic.toggled(), ["ens1", "ens2"]);
}

#[test]
fn a_member_that_was_down_is_not_waited_for_and_the_last_one_is_named() {
    let mut nic = Mlx5::new(Tree::with_bonded_card());
    nic.broken = Some("ens1");
    nic.tree.0.write("sys/class/net/ens1/carrier", "0\n");
    assert_eq!(use_of(&nic, "ens2").unwrap(), "the last working link of bond0");
    nic.apply().unwrap();
    assert_eq!(nic.toggled(), ["ens1", "ens2"]);
    assert_eq!(nic.shortest_gap(), Duration::ZERO);
}

#[test]
fn link_pause_comes_back_if_pfc_is_refused() {
    let mut nic = Mlx5::new(Tree::with_card());
    nic.refuses_pfc = true;
    let mut work = nic.work();
    work.carry_out(&mut nic.journal(), TIMEOUT).unwrap();
    assert_eq!(nic.value("ens1 link pause").unwrap(), "rx,tx");
    assert_eq!(change(&work, "ens1 link pause").outcome, ChangeOutcome::Refused);
}

#[test]
fn a_tcp_connection_to_another_host_is_a_use() {
    let nic = Mlx5::new(Tree::with_card());
    let word = |address: [u8; 4]| format!("{:08X}", u32::from_ne_bytes(address));
    let (own, other) = (word([10, 0, 0, 1]), word([10, 0, 0, 2]));
    let row =
        |local: &str, remote: &str, state| format!(" 0: {local}:0016 {remote}:C000 {state} 0:0\n");
    // One listens, one stays in the host, and one is on another address.
    let idle = row(&own, "00000000", "0A") + &row(&own, &own, "01") + &row(&other, &own, "01");
    nic.tree.0.write("proc/net/tcp", &idle);
    assert_eq!(use_of(&nic, "ens1"), None);
    let mapped = |address: &str| format!("{:016}{}{address}", 0, word([0, 0, 255, 255]));
    nic.tree.0.write("proc/net/tcp", idle + &row(&own, &other, "01"));
    nic.tree.0.write("proc/net/tcp6", row(&mapped(&own), &mapped(&other), "01"));
    assert_eq!(use_of(&nic, "ens1").unwrap(), "2 TCP connections");
}
