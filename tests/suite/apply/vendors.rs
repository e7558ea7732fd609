//! `apply` on models of Broadcom's and Intel's drivers, which take settings only in some orders.

use std::cell::RefCell;
use std::io::{self, ErrorKind};
use std::time::Duration;

use roce_enforce::apply::{
    ChangeOutcome, HostAccess, Journal, JournalAccess, Setting, SettingValue, Work, plan,
};
use roce_linux::Root;
use roce_linux::host::{Configfs, read_settings};
use roce_linux::nldev::Listed;
use roce_model::flows::{Application, Ets};
use roce_model::host::{Dcb, Snapshot};
use roce_model::policy::Policy;
use roce_model::{Status, ets};

use crate::support::hosts::Tree;

const TIMEOUT: Duration = Duration::from_secs(60);

/// After Linux 6.12's bnxt_dcb.c and ice_dcb_nl.c.
struct Nic {
    _tree: Tree,
    root: Root,
    driver: &'static str,
    dcb: RefCell<Dcb>,
}

impl Nic {
    fn fresh(driver: &'static str) -> Self {
        let tree = Tree::with_driver(driver);
        let mut ets = Ets::default();
        if driver == "ice" {
            (ets.algorithms[0], ets.bandwidth[0]) = (Ets::SHARED, 100);
        }
        let dcb = Dcb { dcbx: Some(9), pfc: Some(0), ets: Some(ets), ..Dcb::default() };
        Self {
            root: Root::new(tree.root().as_ref()).unwrap(),
            _tree: tree,
            driver,
            dcb: dcb.into(),
        }
    }

    fn host(&self) -> Snapshot {
        let mut host = read_settings(&self.root, &[], Configfs::AsFound);
        host.ports[0].links[0].dcb = Some(self.dcb.borrow().clone());
        host
    }

    /// The names of the settings that it changed.
    fn apply(&self, policy: &str) -> Vec<String> {
        let mut work =
            Work::to_apply(self, plan(&self.host(), &Policy::parse(policy, "test").unwrap()));
        work.carry_out(&mut self.journal(), TIMEOUT).unwrap();
        let mut changes = work.changes();
        changes.retain(|change| change.outcome != ChangeOutcome::Unchanged);
        assert!(
            changes.iter().all(|change| change.outcome == ChangeOutcome::Changed),
            "{changes:?}"
        );
        changes.into_iter().map(|change| change.setting).collect()
    }

    fn journal(&self) -> Journal {
        Journal::open(&self.root, None, JournalAccess::Apply(TIMEOUT)).unwrap()
    }

    fn statuses(&self, id: &str) -> Vec<Status> {
        let findings = roce_audit::host::check(&self.host(), &Policy::default());
        findings
            .iter()
            .filter(|finding| finding.kind.id == id)
            .map(|finding| finding.status)
            .collect()
    }

    /// `bnxt_ets_validate` and `ice_dcb_bwchk`.
    fn set_ets(&self, ets: Option<Ets>) -> io::Result<()> {
        let ets = ets.unwrap();
        let shares =
            || (0..8).filter(|&at| ets.algorithms[at] == Ets::SHARED).map(|at| ets.bandwidth[at]);
        let total: u32 = shares().map(u32::from).sum();
        let is_refused = match self.driver {
            "ice" => total != 100,
            _ => total > 100 || total == 100 && shares().any(|share| share == 0),
        };
        if is_refused {
            return Err(ErrorKind::InvalidInput.into());
        }
        self.dcb.borrow_mut().ets = Some(ets);
        Ok(())
    }
}

impl HostAccess for Nic {
    fn root(&self) -> &Root {
        &self.root
    }

    fn get(&self, setting: &Setting) -> io::Result<SettingValue> {
        let dcb = self.dcb.borrow();
        Ok(match setting {
            Setting::Pfc { .. } => SettingValue::Priorities(dcb.pfc.unwrap()),
            Setting::DscpPriority { dscp, .. } => {
                SettingValue::Priorities(dcb.priorities_of(*dscp).iter().map(|at| 1 << at).sum())
            }
            Setting::Shares { .. } => SettingValue::shares_of(&dcb.ets.unwrap()),
            Setting::TrafficClasses { .. } => {
                SettingValue::TrafficClasses(dcb.ets.unwrap().classes)
            }
            _ => self.root.get(setting)?,
        })
    }

    fn set(&self, setting: &Setting, wanted: &SettingValue) -> io::Result<()> {
        let value = &wanted.to_string();
        let before = self.dcb.borrow().clone();
        match setting {
            Setting::Pfc { .. } if before.lacks_ets() => return Err(ErrorKind::InvalidInput.into()),
            Setting::Pfc { .. } => {
                self.dcb.borrow_mut().pfc = Some(value.parse().map_or(0, |at: u8| 1 << at));
            }
            Setting::DscpPriority { dscp, .. } => {
                let mut dcb = self.dcb.borrow_mut();
                if self.driver == "ice" && before.applications.is_empty() {
                    let bandwidth = [100, 0, 0, 0, 0, 0, 0, 0];
                    dcb.ets = Some(Ets {
                        classes: [0, 1, 2, 3, 4, 5, 6, 7],
                        bandwidth,
                        algorithms: [2; 8],
                    });
                }
                let protocol = dscp.value().into();
                dcb.applications.retain(|entry| entry.protocol != protocol);
                dcb.applications.extend(value.parse().map(|priority| Application {
                    selector: 5,
                    protocol,
                    priority,
                }));
            }
            Setting::Shares { .. } => self.set_ets(ets::with_shares(before.ets.unwrap(), value))?,
            Setting::TrafficClasses { .. } => {
                self.set_ets(ets::with_classes(before.ets.unwrap(), value))?;
            }
            _ => self.root.set(setting, wanted)?,
        }
        Ok(())
    }

    fn queue_pairs(&self, _: &str) -> io::Result<Vec<Listed>> {
        Ok(Vec::new())
    }

    fn default_routes(&self) -> io::Result<Vec<String>> {
        Ok(Vec::new())
    }

    fn sleep(&self, _: Duration) {}
}

#[test]
fn a_fresh_port_ends_up_passing_and_is_then_left_alone() {
    for driver in ["bnxt_en", "ice"] {
        let nic = Nic::fresh(driver);
        assert!(nic.apply("").contains(&"ens1 ETS shares".into()), "{driver}");
        for id in ["trust", "pfc", "ets"] {
            assert_eq!(nic.statuses(id), [Status::Pass], "{driver} {id}");
        }
        assert_eq!(nic.statuses("dscp-priority"), [Status::Pass; 2]);
        assert_eq!(nic.apply(""), [""; 0], "{driver}");
    }
}

#[test]
fn a_fresh_broadcom_port_is_unknown_and_is_put_back_as_it_was() {
    let nic = Nic::fresh("bnxt_en");
    let fresh = nic.dcb.borrow().clone();
    assert_eq!([nic.statuses("ets"), nic.statuses("pfc")], [[Status::Unknown]; 2]);
    nic.apply("");
    assert_eq!(nic.dcb.borrow().ets.unwrap().classes, [0, 0, 0, 1, 0, 0, 0, 2]);
    let mut journal = nic.journal();
    Work::to_revert(&nic, &journal).carry_out(&mut journal, TIMEOUT).unwrap();
    assert_eq!(*nic.dcb.borrow(), fresh);
}

#[test]
fn broadcoms_cnp_class_stays_unless_the_policy_names_one() {
    let nic = Nic::fresh("bnxt_en");
    nic.apply("[roce]\ncnp_priority = 5");
    assert_eq!(nic.apply(""), [""; 0]);
    assert_eq!(nic.statuses("dscp-priority"), [Status::Pass; 2]);
    assert_eq!(nic.apply("[roce]\ncnp_dscp = 48"), ["ens1 priority of DSCP 48"]);
}
