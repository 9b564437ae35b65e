//! The mesh, between hosts in network namespaces that each test makes for itself. Nothing here may turn
//! the mesh on outside of one: it would send multicast on the machine's real network.

mod faults;
mod lan;
mod measurements;
mod membership;
mod tasks;
mod terms;

use crate::support::*;

#[test]
fn nothing_of_the_mesh_runs_until_it_is_asked_for() {
    let scene = Scene::new();
    scene.finish(&scene.add(&["--shell", "true"]), 0);
    assert_has(scene.run(&["add", "--on", "any", "--shell", "true"]).exits(2).stderr, "peer share");
    assert_has(scene.run(&["add", "--label", "gpu", "x"]).exits(2).stderr, "--on any");
    assert!(!scene.state().join("guests").exists());
    assert_eq!(scene.ok(&["peer", "list", "--json"]).json(), json!([]));
    assert_has(scene.run(&["peer", "invite"]).exits(2).stderr, "peer share");
    assert!(!scene.state().join("mesh").exists());

    let pid = scene.supervisor();
    let links = std::fs::read_dir(format!("/proc/{pid}/fd"))
        .unwrap()
        .flatten()
        .flat_map(|fd| std::fs::read_link(fd.path()));
    let sockets: Vec<_> =
        links.filter_map(|link| Some(link.to_str()?.strip_prefix("socket:[")?.replace(']', ""))).collect();
    for table in ["tcp", "tcp6", "udp", "udp6"] {
        let open = std::fs::read_to_string(format!("/proc/{pid}/net/{table}")).unwrap_or_default();
        assert!(
            open.lines()
                .all(|line| !sockets.iter().any(|inode| line.split_whitespace().nth(9) == Some(inode)))
        );
    }
}
