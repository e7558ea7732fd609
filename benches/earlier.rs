//! The datapath's programs of another revision, to measure in the same run as today's.

use std::ffi::OsString;
use std::path::Path;

use aya::programs::{Program, ProgramFd};
use aya::{Ebpf, EbpfLoader};
use roce_common::control::map;
use roce_enforce::datapath::{AttachRequest, Attachment, DEFAULT_FLOWS, HookPoint, PinDir, detach};
use roce_model::policy::Mode;

const PINS: &str = "/sys/fs/bpf/earlier";

pub struct Earlier(Ebpf, HookPoint);

impl Earlier {
    /// `cargo xtask bench --against` names it.
    pub fn object() -> Option<OsString> {
        std::env::var_os("ROCEMARK_EARLIER_DATAPATH")
    }

    /// Today's code sets up the maps for `request`, which works while their format is the same.
    pub fn load(request: AttachRequest, point: HookPoint) -> Option<Self> {
        let object = Self::object()?;
        let rewrites = u8::from(request.mode == Some(Mode::Rewrite));
        let pins = PinDir::new(Path::new(PINS));
        let request = AttachRequest { pins: Some(pins.clone()), follows: false, ..request };
        drop(Attachment::start(request).unwrap());
        let mut loader = EbpfLoader::new();
        loader
            .btf(None)
            .override_global("LOADED_TO_REWRITE", &rewrites, true)
            .override_global(aya_log::LEVEL, &0u8, true)
            .map_max_entries(map::GAPS, DEFAULT_FLOWS + 1);
        for name in
            [map::CONTROL, map::LINKS, map::INDEX, map::SLOTS, map::FREE, map::TOTALS, map::ORDER]
        {
            loader.map_pin_path(name, pins.path().join(name));
        }
        let mut ebpf = loader.load_file(object).unwrap();
        match ebpf.program_mut(point.program_name()).unwrap() {
            Program::Xdp(program) => program.load().unwrap(),
            Program::SchedClassifier(program) => program.load().unwrap(),
            _ => unreachable!(),
        }
        detach(&pins, false).unwrap();
        Some(Self(ebpf, point))
    }

    pub fn program(&self) -> &ProgramFd {
        self.0.program(self.1.program_name()).unwrap().fd().unwrap()
    }
}
