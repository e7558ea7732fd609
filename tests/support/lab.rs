//! Two private network namespaces on a veth pair. The test's thread moves into the sender's.

use std::fs::File;
use std::os::fd::AsFd;

use rocemark::synth::{Fabric, Frame, Injector};
use rustix::mount::{self, MountFlags, MountPropagationFlags, UnmountFlags};
use rustix::thread::{LinkNameSpaceType, UnshareFlags, move_into_link_name_space};

use super::{Dir, Running, tool};

pub const TX: &str = Fabric::SENDER;
pub const RX: &str = Fabric::RECEIVER;
pub const RX_ADDRESS: &str = "10.0.0.200";

pub struct Lab {
    pub fabric: Fabric,
    pub dir: Dir,
    home: File,
}

impl Lab {
    pub fn new() -> Self {
        let own = || File::open("/proc/thread-self/ns/net");
        let lab = Self { fabric: Fabric::new().unwrap(), dir: Dir::new(), home: own().unwrap() };
        enter(&lab.fabric.at(TX, || Ok(own()?)).unwrap());
        // SAFETY: only this thread's mounts are set apart; its descriptors stay shared.
        unsafe { rustix::thread::unshare_unsafe(UnshareFlags::NEWNS) }.unwrap();
        mount::mount_change("/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC)
            .unwrap();
        mount::mount("bpf", "/sys/fs/bpf", "bpf", MountFlags::empty(), None).unwrap();
        lab
    }

    /// Runs `work` in the receiver's namespace.
    pub fn at_receiver<T>(&self, work: impl FnOnce() -> T) -> T {
        self.fabric.at(RX, || Ok(work())).unwrap()
    }

    pub fn send(&self, frames: &[Frame]) {
        send_on(TX, frames.iter().map(Frame::build));
    }

    /// Makes veth pairs named `prefix` and a number. They stay down, as the kernel handles only a
    /// hundred changes of carrier a second, for all namespaces together.
    pub fn add_many(&self, prefix: &str, count: u32) {
        let line = |at| format!("link add {prefix}{at} type veth peer name peer-{prefix}{at}\n");
        let batch = self.dir.write("batch", (0..count).map(line).collect::<String>());
        super::sh(&format!("ip -batch {batch}"));
    }

    /// Whether a RoCE packet with this DSCP gets past the egress hook of `interface`.
    pub fn passes(&self, interface: &str, dscp: u8) -> bool {
        Injector::on(interface).unwrap().send(&super::data(9, 0).tos(dscp << 2).build()).is_ok()
    }

    /// Starts `rocemark run` at the receiver, as a witness of what is on the wire.
    pub fn witness(&self) -> Running {
        self.at_receiver(|| Running::run(&format!("-i {RX} --interval 1h")))
    }

    /// What tcpdump sees at the receiver while `work` runs, once `packets` have passed `filter`.
    pub fn tcpdump(&self, filter: &str, packets: usize, work: impl FnOnce()) -> String {
        let file = self.dir.path("wire.pcap");
        let tcpdump = self.at_receiver(|| {
            Running::start(&mut tool(&format!(
                "tcpdump -Z root -B 65536 -s 2048 -i {RX} -c {packets} -w {file} {filter}"
            )))
        });
        tcpdump.wait_for_log("listening on", 1);
        work();
        tcpdump.wait().ok();
        file
    }
}

impl Drop for Lab {
    fn drop(&mut self) {
        let _ = mount::unmount("/sys/fs/bpf", UnmountFlags::DETACH);
        enter(&self.home);
    }
}

fn enter(namespace: &File) {
    move_into_link_name_space(namespace.as_fd(), Some(LinkNameSpaceType::Network)).unwrap();
}

/// A frame that a program drops shows as an error, which is no concern here.
pub fn send_on(interface: &str, frames: impl IntoIterator<Item = Vec<u8>>) {
    let injector = Injector::on(interface).unwrap();
    for frame in frames {
        if let Err(error) = injector.send(&frame) {
            assert_eq!(error.raw_os_error(), Some(libc::ENOBUFS), "{error}");
        }
    }
}

/// Those that the process had before any thread was pinned.
pub fn all_cpus() -> rustix::thread::CpuSet {
    static ALL: std::sync::OnceLock<rustix::thread::CpuSet> = std::sync::OnceLock::new();
    *ALL.get_or_init(|| rustix::thread::sched_getaffinity(None).unwrap())
}

pub fn pin_to_cpu(number: usize) {
    let allowed = all_cpus();
    let cpus: Vec<usize> =
        (0..rustix::thread::CpuSet::MAX_CPU).filter(|&cpu| allowed.is_set(cpu)).collect();
    let mut set = rustix::thread::CpuSet::new();
    set.set(cpus[number % cpus.len()]);
    rustix::thread::sched_setaffinity(None, &set).unwrap();
}

/// Sends `frame` all through `work`, up to a limit, and returns how many were sent.
pub fn under_load(frame: &[u8], work: impl FnOnce()) -> u64 {
    use std::sync::atomic::{AtomicBool, Ordering};
    struct Done<'a>(&'a AtomicBool);
    impl Drop for Done<'_> {
        fn drop(&mut self) {
            self.0.store(true, Ordering::Relaxed);
        }
    }
    let (injector, is_done) = (Injector::on(TX).unwrap(), AtomicBool::new(false));
    std::thread::scope(|scope| {
        let sender = scope.spawn(|| {
            (0..500_000_000)
                .take_while(|_| !is_done.load(Ordering::Relaxed))
                .map(|_| injector.send(frame).unwrap())
                .count()
        });
        let done = Done(&is_done);
        work();
        drop(done);
        sender.join().unwrap() as u64
    })
}

/// Makes a veth pair, of `name` and "peer-NAME", and brings both ends up.
pub fn add_interface(name: &str) {
    super::sh(&format!(
        "ip link add {name} up type veth peer name peer-{name}; ip link set peer-{name} up"
    ));
}

/// The `status` record of the default pin directory.
pub fn status() -> super::Value {
    super::Records::of("status").0.remove(0)
}
