//! Settings that vendors' guides ask about: of PCIe, of FEC, and RDMA CM's version of RoCE.

use roce_model::host::{Fec, Netdev, PcieControl, Port};
use roce_model::text::quoted;
use roce_model::{Finding, Fix, Kind, Status, fix};

use super::Compared;
use super::port::subject;
use super::rails::speed;
use super::shape::outvoted;
use crate::kinds;

/// What the Device Control register has after a reset (PCIe 5.0, 7.5.3.4). Vendors suggest 4096.
const DEFAULT_READ_REQUEST: u16 = 512;
/// IEEE 802.3bs has no link of this speed without Reed-Solomon FEC.
const GBPS_THAT_NEED_FEC: u32 = 200;

pub fn check<'a>(port: &'a Port, rails: &[&'a Port]) -> Vec<Finding> {
    let mut findings = Vec::from_iter(roce_mode(port));
    if let Some(own) = control(port) {
        findings.push(max_read_request(port, own, rails));
        findings.push(relaxed_ordering(port, own));
    }
    if port.is_active() != Some(false) {
        findings.extend(port.links.iter().filter_map(|link| fec(port, link, rails)));
    }
    findings
}

fn control(port: &Port) -> Option<PcieControl> {
    port.pcie?.control
}

fn in_pci_configuration<'a>(kind: &'static Kind, subject: &'a str, what: &'a str) -> Compared<'a> {
    Compared {
        kind,
        subject,
        what,
        origin: "DevCtl in its PCI configuration",
        severity: Status::Warn,
    }
}

fn max_read_request<'a>(port: &'a Port, own: PcieControl, rails: &[&'a Port]) -> Finding {
    let usual = outvoted(port, rails, |port| control(port)?.max_read_request);
    let least = usual.unwrap_or(0).max(DEFAULT_READ_REQUEST);
    let found = own.max_read_request.map(|bytes| (format!("{bytes} bytes"), bytes >= least));
    let finding = in_pci_configuration(kinds::MAX_READ_REQUEST, &subject(port), "MaxReadReq")
        .judge(found, format!("{least} bytes or more"))
        .fix("raise it in the BIOS, and look for pci=pcie_bus_perf on the kernel's command line");
    if finding.status != Status::Warn {
        return finding;
    }
    finding.cause("the NIC fetches what it sends in smaller pieces, which can lower its rate")
}

fn relaxed_ordering(port: &Port, own: PcieControl) -> Finding {
    let found = own.has_relaxed_ordering.map(|is_on| if is_on { "on" } else { "off" });
    let finding = in_pci_configuration(kinds::RELAXED_ORDERING, &subject(port), "relaxed ordering")
        .equal(found, "on")
        .fix("turn PCIe relaxed ordering on in the BIOS, unless `dmesg` says that Linux turned it off");
    if finding.status != Status::Warn {
        return finding;
    }
    // Linux 6.12, mlx5/mr.c, `set_mkc_access_pd_addr_fields`.
    finding.cause("the NIC then keeps its transfers in order, even where NCCL asks it not to")
}

fn fec<'a>(port: &'a Port, link: &Netdev, rails: &[&'a Port]) -> Option<Finding> {
    let own = link.fec?;
    // A link of another speed has another FEC for that reason.
    let of_like = |other: &Port| {
        let mode = other.links.first()?.fec.filter(|mode| mode.name().is_some())?;
        (speed(other) == speed(port)).then_some(mode)
    };
    let lacks_it = own == Fec::Off && !port.is_bond && speed(port) >= Some(GBPS_THAT_NEED_FEC);
    let usual = outvoted(port, rails, of_like).filter(|usual| *usual != own);
    let wanted = if lacks_it { Some(Fec::ReedSolomon) } else { usual };
    let compared = Compared {
        kind: kinds::FEC,
        subject: &link.name,
        what: "the FEC mode",
        origin: "ethtool",
        severity: Status::Warn,
    };
    let found = own.name().map(|name| (name, wanted.is_none()));
    let finding =
        compared.judge(found, wanted.and_then(Fec::name).unwrap_or("that of the other rails"));
    Some(finding.fix(fix![
        "compare ",
        Fix::verbatim(format!("`ethtool --show-fec {}`", quoted(&link.name))),
        " with the switch's port; a change takes the link down"
    ]))
}

/// It is read with the default ToS, whose finding says when neither can be.
fn roce_mode(port: &Port) -> Option<Finding> {
    let (version, file) = (port.default_roce_version?, port.default_mode_file());
    let compared = Compared {
        kind: kinds::ROCE_MODE,
        subject: &subject(port),
        what: "RDMA CM's default mode",
        origin: &file,
        severity: Status::Fail,
    };
    let directory = quoted(&format!("/sys/kernel/config/rdma_cm/{}", port.device));
    let finding = compared
        .equal(Some(format!("RoCE v{version}")), "RoCE v2".into())
        .fix(Fix::verbatim(format!("mkdir -p {directory} && echo 'RoCE v2' > {}", quoted(&file))));
    if version == 2 {
        return Some(finding);
    }
    Some(finding.cause("RoCE v1 has no IP header, so it has no DSCP or ECN and crosses no router"))
}
