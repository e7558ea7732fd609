//! Feeds packets to the real programs with `BPF_PROG_TEST_RUN`.

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::time::Duration;

use aya::Ebpf;
use aya::programs::Program;
use roce_enforce::datapath::{AttachRequest, Attachment, Hook, HookPoint, Idle};
use roce_model::flows::{Flow, LiveFlows, Summary};
use roce_model::policy::{Mode, Policy};

use super::TX;

/// Has the kernel compare the buffer's checksum with a fresh one after the run.
pub const CHECKSUM_COMPLETE: u32 = 1 << 2;

#[derive(Default)]
#[repr(C)]
struct Attributes {
    program: u32,
    result: u32,
    size_in: u32,
    size_out: u32,
    data_in: u64,
    data_out: u64,
    repeat: u32,
    duration_ns: u32,
    context_size_in: u32,
    context_size_out: u32,
    context_in: u64,
    context_out: u64,
    flags: u32,
    rest: [u32; 3],
}

#[derive(Clone, Copy, Default)]
pub struct Options {
    pub repeat: u32,
    pub flags: u32,
    /// The number of segments, and their size.
    pub gso: Option<(u32, u32)>,
}

pub struct Outcome {
    pub result: i32,
    pub frame: Vec<u8>,
    /// Of one run, to the nanosecond.
    pub time: Duration,
}

pub fn test_run(program: BorrowedFd<'_>, frame: &[u8], options: Options) -> io::Result<Outcome> {
    const TEST_RUN: libc::c_long = 10;
    let mut out = vec![0; frame.len() + 64];
    // `struct __sk_buff`, up to `gso_size`.
    let mut context = [0u32; 45];
    (context[41], context[44]) = options.gso.unwrap_or_default();
    let (context_in, context_size_in) =
        options.gso.map_or((0, 0), |_| (context.as_ptr() as u64, size_of_val(&context) as u32));
    let mut attributes = Attributes {
        program: program.as_raw_fd() as u32,
        size_in: frame.len() as u32,
        size_out: out.len() as u32,
        data_in: frame.as_ptr() as u64,
        data_out: out.as_mut_ptr() as u64,
        repeat: options.repeat,
        context_size_in,
        context_in,
        flags: options.flags,
        ..Attributes::default()
    };
    // SAFETY: every pointer in the attributes is valid for its size during the call.
    if unsafe {
        libc::syscall(libc::SYS_bpf, TEST_RUN, &raw mut attributes, size_of::<Attributes>())
    } != 0
    {
        return Err(io::Error::last_os_error());
    }
    out.truncate(attributes.size_out as usize);
    Ok(Outcome {
        result: attributes.result as i32,
        frame: out,
        time: Duration::from_nanos(attributes.duration_ns.into()),
    })
}

/// The programs to compare with, and a stand-in for a CNI's.
pub fn reference() -> Ebpf {
    let mut ebpf = aya::EbpfLoader::new()
        .btf(None)
        .load(aya::include_bytes_aligned!("../../roce-enforce/bpf/reference.o"))
        .unwrap();
    for (_, program) in ebpf.programs_mut() {
        match program {
            Program::Xdp(program) => program.load().unwrap(),
            Program::SchedClassifier(program) => program.load().unwrap(),
            _ => unreachable!(),
        }
    }
    ebpf
}

/// The datapath in this process, attached in the current [`super::Lab`].
pub struct Loaded {
    pub attachment: Attachment,
    pub point: HookPoint,
}

impl Loaded {
    pub fn new(point: HookPoint, policy: &str, mode: Mode, max_flows: u32) -> Self {
        let hook = Some(if point == HookPoint::Xdp { Hook::Xdp } else { Hook::Tc });
        let request = AttachRequest::new(&[TX], Policy::parse(policy, "the test").unwrap(), mode);
        Self {
            attachment: Attachment::start(AttachRequest {
                hook,
                max_flows: Some(max_flows),
                ..request
            })
            .unwrap(),
            point,
        }
    }

    /// As `run --mirror` loads it.
    pub fn on_mirror(point: HookPoint, consumes: bool) -> Self {
        let hook = Some(if point == HookPoint::Xdp { Hook::Xdp } else { Hook::Tc });
        let request = AttachRequest::new(&[TX], Policy::default(), Mode::Observe);
        let request = AttachRequest { hook, mirror: true, consumes, ..request };
        Self { attachment: Attachment::start(request).unwrap(), point }
    }

    pub fn fd(&self) -> BorrowedFd<'_> {
        self.attachment.program(self.point).unwrap().fd().unwrap().as_fd()
    }

    pub fn set_policy(&mut self, policy: &str, mode: Mode) {
        self.attachment.set_policy(Policy::parse(policy, "the test").unwrap(), Some(mode)).unwrap();
    }

    /// The frame as it goes on, unless it is dropped.
    #[track_caller]
    pub fn pass(&self, frame: &[u8]) -> Option<Vec<u8>> {
        self.attachment.renew_lease();
        let outcome = test_run(self.fd(), frame, Options::default()).unwrap();
        match (self.point, outcome.result) {
            (HookPoint::Xdp, 2) | (HookPoint::Ingress | HookPoint::Egress, -1) => {
                Some(outcome.frame)
            }
            (HookPoint::Xdp, 1) | (HookPoint::Ingress | HookPoint::Egress, 2) => None,
            (_, result) => panic!("neither \"next\" nor \"drop\": {result}"),
        }
    }

    pub fn read(&self) -> (Vec<Flow>, Summary) {
        let (mut view, mut flows) = (self.attachment.view().unwrap(), LiveFlows::default());
        view.read(&mut flows, Idle::Ignored).unwrap();
        flows.finish_all();
        flows.settle(None);
        (flows.flows().to_vec(), view.totals().summary())
    }
}
