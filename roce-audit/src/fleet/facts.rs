//! The settings in which nodes are compared. What could not be read is no fact.

use std::rc::Rc;

use roce_model::ets;
use roce_model::host::{Driver, Fec, Netdev, Port, Snapshot};
use roce_model::policy::priority_list;

pub const PRESENCE: &str = "the port";
pub const FIRMWARE: &str = "the firmware";
pub const STATE: &str = "the state";
pub const RATE: &str = "the rate";
pub const MTU: &str = "the MTU";
pub const GID_INDEX: &str = "the GID index";
pub const DEFAULT_TOS: &str = "the default ToS";
pub const TRUST: &str = "the trusted header";
pub const PFC: &str = "the set of lossless priorities";
/// These two differ from node to node by design.
pub const SWITCH: &str = "the switch";
pub const SWITCH_PORT: &str = "the switch port";

/// One setting's value on one rail of a node.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Fact {
    /// A port, or a member of its bond. The same name on every node is one rail.
    pub rail: Rc<str>,
    pub setting: &'static str,
    pub value: Box<str>,
}

type PortFacts = Vec<(&'static str, Option<String>)>;

pub fn of(host: &Snapshot) -> Vec<Fact> {
    let mut facts = Vec::new();
    let mut add = |rail: String, settings: PortFacts| {
        let rail: Rc<str> = rail.into();
        let fact = |(setting, value): (_, Option<String>)| {
            Some(Fact { rail: rail.clone(), setting, value: value?.into() })
        };
        facts.extend(settings.into_iter().filter_map(fact));
    };
    let gpudirect = host.gpudirect.and_then(|found| found.name()).map(String::from);
    add("host".into(), vec![("the support for GPUDirect RDMA", gpudirect)]);
    for port in host.roce_ports() {
        let rail = match &port.pf {
            Some(pf) => format!("{} (VF of {pf})", port.name()),
            None => port.name(),
        };
        add(rail.clone(), of_port(port));
        for link in &port.links {
            let rail =
                if port.is_bond { format!("{rail} member {}", link.name) } else { rail.clone() };
            add(rail, of_link(port, link));
        }
    }
    facts
}

fn of_port(port: &Port) -> PortFacts {
    let best_gid = port.best_gid().map_or("missing".into(), |gid| gid.index.to_string());
    let forced = port.forced_tos().map_or("unset".into(), |tos| tos.to_string());
    let redirecting = port.gpu_path.as_ref().and_then(|path| path.redirecting.as_ref());
    let control = port.pcie.and_then(|pcie| pcie.control);
    let strict_arp = port.subnets.first().and_then(|subnet| subnet.has_strict_arp);
    vec![
        (PRESENCE, Some("present".into())),
        (STATE, port.state.clone()),
        (RATE, if port.is_active() == Some(false) { None } else { port.rate.clone() }),
        ("the model", port.model.clone()),
        ("the driver's version", port.driver_version.clone()),
        ("MaxReadReq", control.and_then(|it| it.max_read_request).map(|it| format!("{it} bytes"))),
        ("relaxed ordering", control.and_then(|it| it.has_relaxed_ordering).map(on_or_off)),
        (FIRMWARE, port.firmware.clone()),
        (MTU, port.mtu.map(|mtu| mtu.to_string())),
        (GID_INDEX, port.gids.is_some().then_some(best_gid)),
        (DEFAULT_TOS, port.default_roce_tos.map(|tos| tos.to_string())),
        ("the device-wide class", port.forced_class.is_some().then_some(forced)),
        ("the PCIe link", port.pcie.map(|pcie| format!("x{} at {} GT/s", pcie.lanes, pcie.speed))),
        ("ACS redirection", redirecting.map(|bridges| on_or_off(!bridges.is_empty()))),
        ("strict ARP", strict_arp.map(on_or_off)),
    ]
}

fn of_link(port: &Port, link: &Netdev) -> PortFacts {
    let driver = Driver::of(port);
    let parameter =
        |name: &&'static str| (*name, link.dcqcn_parameters.get(*name).map(u64::to_string));
    let mut settings: PortFacts = driver.parameters.iter().map(parameter).collect();
    settings.push(("the FEC mode", link.fec.and_then(Fec::name).map(String::from)));
    if let Some(dcb) = &link.dcb {
        let sizes = |bytes: [u32; 8]| bytes.map(|size| size.to_string()).join(",");
        settings.extend([
            (TRUST, Some(dcb.trust().name().into())),
            (PFC, dcb.pfc.map(priority_list)),
            ("the list of receive buffers", dcb.buffers.map(|buffers| sizes(buffers.bytes))),
            (
                "the priorities' list of buffers",
                dcb.buffers.map(|buffers| ets::classes(&buffers.of_priority)),
            ),
        ]);
        if driver.has_cable_length {
            settings.push(("the cable length", dcb.pfc_delay.map(|metres| format!("{metres} m"))));
        }
    }
    if let Some(neighbour) = &link.neighbour
        && !port.is_vf()
    {
        settings.push((SWITCH, Some(neighbour.switch.clone())));
        settings.push((SWITCH_PORT, Some(neighbour.port.clone())));
    }
    settings
}

fn on_or_off(is_on: bool) -> String {
    if is_on { "on" } else { "off" }.into()
}
