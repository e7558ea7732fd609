//! Two network namespaces and a veth pair between them.
//!
//! They have no name, so they vanish with this process however it ends.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::os::fd::AsFd;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use roce_enforce::privilege;
use roce_linux::injector::Injector;
use roce_linux::namespace;
use roce_linux::netlink::{Socket, link};
use rustix::thread::{CapabilitySet, LinkNameSpaceType};

use super::Sent;

const SENDER_ADDRESS: Ipv4Addr = Ipv4Addr::new(10, 0, 0, 100);
const RECEIVER_ADDRESS: Ipv4Addr = Ipv4Addr::new(10, 0, 0, 200);
const TCP_PORT: u16 = 5201;
const TCP_BYTES: usize = 256 << 10;

pub struct Namespace(File);

impl Namespace {
    pub fn new() -> io::Result<Self> {
        let make = || {
            namespace::unshare_network()?;
            // Neighbour discovery would only be noise. A read-only /proc/sys does no harm.
            let _ = fs::write("/proc/sys/net/ipv6/conf/default/disable_ipv6", "1");
            let _ = fs::write("/proc/sys/net/ipv4/tcp_ecn", "1");
            File::open("/proc/thread-self/ns/net").map(Self)
        };
        std::thread::spawn(make).join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }

    /// Runs `work` on this thread, inside. Sockets and processes that it makes stay there.
    pub fn enter<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let home = File::open("/proc/thread-self/ns/net")?;
        let go_to = |namespace: &File| {
            rustix::thread::move_into_link_name_space(
                namespace.as_fd(),
                Some(LinkNameSpaceType::Network),
            )
        };
        go_to(&self.0)?;
        let result = work();
        go_to(&home)?;
        result
    }
}

pub struct Fabric {
    sender: Namespace,
    receiver: Namespace,
}

impl Fabric {
    /// The two interfaces.
    pub const SENDER: &str = "send0";
    pub const RECEIVER: &str = "recv0";

    pub fn require_privilege() -> Result<()> {
        let has_all = [CapabilitySet::SYS_ADMIN, CapabilitySet::NET_ADMIN, CapabilitySet::NET_RAW]
            .into_iter()
            .all(privilege::holds);
        ensure!(
            has_all,
            "making network namespaces needs CAP_SYS_ADMIN, CAP_NET_ADMIN and CAP_NET_RAW: run \
             as root (sudo). `rocemark demo --save FILE` and `rocemark read FILE` need no \
             privilege"
        );
        Ok(())
    }

    pub fn new() -> Result<Self> {
        Self::require_privilege()?;
        let namespace = || {
            Namespace::new()
                .context("cannot make a network namespace: in a container, run it privileged")
        };
        let fabric = Self { sender: namespace()?, receiver: namespace()? };
        let pair = || {
            link::add_veth(
                &mut Socket::route()?,
                Self::SENDER,
                Self::RECEIVER,
                fabric.receiver.0.as_fd(),
            )
            .context("cannot make a veth pair: try `modprobe veth`")
        };
        fabric.at(Self::SENDER, pair)?;
        for (end, address) in [(Self::SENDER, SENDER_ADDRESS), (Self::RECEIVER, RECEIVER_ADDRESS)] {
            fabric.at(end, || {
                let mut socket = Socket::route()?;
                for found in link::list(&mut socket)?
                    .iter()
                    .filter(|found| [end, "lo"].contains(&found.name.as_str()))
                {
                    link::set_up(&mut socket, found.index, found.mtu)?;
                    if found.name == end {
                        link::add_address(&mut socket, found.index, address, 24)?;
                    }
                }
                Ok(())
            })?;
        }
        Ok(fabric)
    }

    /// Runs `work` in the namespace of that interface.
    pub fn at<T>(&self, end: &str, work: impl FnOnce() -> Result<T>) -> Result<T> {
        if end == Self::SENDER { &self.sender } else { &self.receiver }.enter(work)
    }

    pub fn send(&self, frames: &[Sent]) -> Result<()> {
        let forward = self.at(Self::SENDER, || Injector::on(Self::SENDER))?;
        let back = self.at(Self::RECEIVER, || Injector::on(Self::RECEIVER))?;
        frames.iter().try_for_each(|sent| {
            Ok(if sent.is_feedback { &back } else { &forward }.send(&sent.frame.build())?)
        })
    }

    pub fn transfer_by_tcp(&self) -> Result<()> {
        const PATIENCE: Duration = Duration::from_secs(5);
        let listener =
            self.at(Self::RECEIVER, || Ok(TcpListener::bind((RECEIVER_ADDRESS, TCP_PORT))?))?;
        let mut client = self.at(Self::SENDER, || {
            Ok(TcpStream::connect_timeout(&(RECEIVER_ADDRESS, TCP_PORT).into(), PATIENCE)?)
        })?;
        let (mut server, _) = listener.accept()?;
        server.set_read_timeout(Some(PATIENCE))?;
        let sending = std::thread::spawn(move || client.write_all(&vec![0; TCP_BYTES]));
        server.read_to_end(&mut Vec::new())?;
        Ok(sending.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?)
    }
}
