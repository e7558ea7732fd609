//! The kernel's version, for advice that fits it.

use roce_model::host::Linux;

use super::Root;

/// That of the machine whose tree `root` is.
pub fn of(root: &Root) -> Option<Linux> {
    Linux::of_release(&root.text("/proc/sys/kernel/osrelease")?)
}

/// Why the running kernel may have refused something that came with `needed`: its age, or else
/// `other_causes`.
pub fn too_old_or(needed: Linux, other_causes: &str) -> String {
    explain(&rustix::system::uname().release().to_string_lossy(), needed, other_causes)
}

fn explain(release: &str, needed: Linux, other_causes: &str) -> String {
    if Linux::of_release(release).is_some_and(|own| own < needed) {
        format!("that needs {needed} or a backport, and this is {release}")
    } else {
        other_causes.into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_older_kernel_is_told_to_upgrade() {
        let advice = |release| explain(release, Linux(5, 14), "a fault of ours");
        assert_eq!(
            advice("5.10.0-33"),
            "that needs Linux 5.14 or a backport, and this is 5.10.0-33"
        );
        for release in ["5.14.0-284.el9_2", "5.15.0-185-generic", "6.1.0", "odd"] {
            assert_eq!(advice(release), "a fault of ours");
        }
    }
}
