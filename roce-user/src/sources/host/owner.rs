//! Who a queue pair belongs to.

use roce_model::host::Owner;

use crate::sys::Root;

pub fn owner_of(root: &Root, pid: u32) -> Owner {
    let cgroups = root.text(&format!("/proc/{pid}/cgroup")).unwrap_or_default();
    Owner { pid: Some(pid), comm: root.text(&format!("/proc/{pid}/comm")), ..in_cgroups(&cgroups) }
}

fn in_cgroups(cgroups: &str) -> Owner {
    let is_hex = |text: &str| text.bytes().all(|byte| byte.is_ascii_hexdigit() || byte == b'-');
    let container =
        cgroups.split(['/', '-', '.', ':', '\n']).rfind(|part| part.len() == 64 && is_hex(part));
    let mut uids = cgroups.split("pod").filter_map(|rest| Some(rest.get(..36)?.replace('_', "-")));
    Owner {
        container: container.map(|id| id[..12].into()),
        pod: uids.find(|uid| is_hex(uid)),
        ..Owner::default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_cgroup_drivers_name_pod_and_container() {
        let (id, uid) =
            ("0123456789ab".to_owned() + &"c".repeat(52), "1b2c3d4e-0000-4000-8000-123456789abc");
        let systemd = format!(
            "0::/kubepods.slice/kubepods-burstable-pod{}.slice/crio-{id}.scope",
            uid.replace('-', "_")
        );
        for cgroups in [systemd, format!("3:cpu:/kubepods/besteffort/pod{uid}/{id}")] {
            let owner = in_cgroups(&cgroups);
            assert_eq!(
                (owner.container.as_deref(), owner.pod.as_deref()),
                (Some("0123456789ab"), Some(uid))
            );
        }
        assert_eq!(in_cgroups("0::/user.slice/podman.service"), Owner::default());
    }
}
