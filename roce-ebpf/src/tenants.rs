//! The maps of tenants, which the datapath and the verbs probe share.

/// Defines them in an object, with the look-up of a sender.
#[macro_export]
macro_rules! tenant_maps {
    () => {
        /// It is allocated ahead, which the programs of kprobes need before Linux 6.1.
        #[aya_ebpf::macros::map(name = "rocemark_cgrps")]
        static CGROUPS: aya_ebpf::maps::HashMap<tenant::CgroupKey, tenant::CgroupEntry> =
            aya_ebpf::maps::HashMap::with_max_entries(2 * tenant::MAX_CGROUPS, 0);

        #[aya_ebpf::macros::map(name = "rocemark_unid")]
        pub static UNIDENTIFIED: aya_ebpf::maps::Array<tenant::Unidentified> =
            aya_ebpf::maps::Array::with_max_entries(1, aya_ebpf::bindings::BPF_F_MMAPABLE);

        #[inline(always)]
        pub fn rules_of_tenant(
            sender: &impl roce_common::verdict::Sender,
            stamp: roce_common::table::Stamp,
        ) -> tenant::TenantRules {
            if !stamp.has(roce_common::table::Stamp::USES_CGROUPS) {
                return tenant::TenantRules::ALL;
            }
            let bank = stamp.bank() as u64;
            // SAFETY: the entry is copied before this returns, and is valid for any bits.
            tenant::rules_of(sender, |id| unsafe { CGROUPS.get(tenant::CgroupKey { id, bank }) })
        }
    };
}
