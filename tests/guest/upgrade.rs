//! A verbs kprobe that release 0.1.0 pinned is upgraded in place.

use aya::maps::ProgramArray;
use aya::programs::KProbe;
use roce_common::control::map::CONTROL;
use roce_common::verbs::maps::{Step, name};
use roce_enforce::datapath::rdma::{Power, RdmaMaps};

use crate::fabric::{Attached, class_of, count_on_the_wire, rdma_status};
use crate::support::*;

const PINS: &str = "/sys/fs/bpf/rocemark";

/// Leaves what the release's `attach --rdma --mode rewrite` did: its programs, on the same maps.
fn attach_as_released() -> Attached {
    let attached = Attached::with("--mode rewrite");
    let mut loader = aya::EbpfLoader::new();
    let (board, ports, steps) = (name::BOARD, name::PORTS, name::STEPS);
    for map in
        [CONTROL, board, ports, steps, name::RECORDS, name::HANDLES, name::CALLS, name::SCRATCH]
    {
        loader.map_pin_path(map, std::path::Path::new(PINS).join(map));
    }
    let mut released = loader.btf(None).load_file(project("tests/formats/verbs-1.o")).unwrap();
    let mut steps = ProgramArray::try_from(released.take_map(steps).unwrap()).unwrap();
    for (step, name) in [
        (Step::Return, "rocemark_record"),
        (Step::Judge, "rocemark_mark"),
        (Step::Ioctl, "rocemark_parsei"),
        (Step::Write, "rocemark_parsew"),
    ] {
        let program: &mut KProbe = released.program_mut(name).unwrap().try_into().unwrap();
        program.load().unwrap();
        steps.set(step as u32, program.fd().unwrap(), 0).unwrap();
    }
    RdmaMaps::pinned_in(PINS.as_ref()).unwrap().board().power.set(Power::RewritesAll as u32);
    attached
}

#[test]
fn no_connection_goes_unmarked_and_the_new_mode_holds_at_once() {
    let _attached = attach_as_released();
    assert_eq!(class_of("-t 160"), [104]);
    let mut ends = 2;
    let wire = count_on_the_wire(|| {
        std::thread::scope(|scope| {
            let upgrade = scope.spawn(|| rocemark("attach --rdma --mode fill").ok());
            while !upgrade.is_finished() {
                sh("connect -n 20 -p 10 rxe_a rxe_b");
                ends += 40;
            }
        });
    });
    assert_eq!(wire.keys().collect::<Vec<_>>(), [&104]);
    assert_has(&rdma_status(), json!({"queue_pairs": ends, "rewritten": ends}));
    assert_eq!(class_of("-t 160"), [160]);
}
