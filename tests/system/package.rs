//! The Debian package, installed under a root of the test's own.

use std::fs;

use ssdrig_tests::host::{Namespace, system};
use ssdrig_tests::{Home, Signal, home, list};

use crate::{bash, in_repository};

fn dpkg(home: &Home, arguments: &str) {
    let root = home.path("root");
    fs::create_dir_all(root.join("var/lib/dpkg")).unwrap();
    fs::create_dir_all(root.join("etc")).unwrap();
    system(&format!(
        "dpkg --root {0} --log {0}/log --force-depends --force-script-chrootless {arguments}",
        root.display()
    ));
}

fn install(home: &Home, revision: u32) {
    let package = system(&format!(
        "{} {} {} {revision}",
        in_repository("deploy/debian/build").display(),
        env!("CARGO_BIN_EXE_ssdrig"),
        home.path("").display()
    ));
    dpkg(home, &format!("--install {package}"));
}

/// A script that sees the package's `/usr`, `/var/lib` and users as the machine's. `as USER …` is its sudo.
fn installed(script: &str) -> std::process::Command {
    bash(&format!(
        "mount -t overlay overlay -o lowerdir=root/usr:/usr /usr
        mount --bind root/var/lib /var/lib
        echo root:x:0:0::/var/lib/root:/bin/sh | cat - root/etc/passwd /etc/passwd >passwd
        mount --bind passwd /etc/passwd
        as() {{ HOME=$(getent passwd $1 | cut -d: -f6) exec setpriv --reuid $1 --regid $(id -g $1) --clear-groups \"${{@:2}}\"; }}
        {script}"
    ))
}

/// What systemd would start for a unit, without its sandbox.
fn service(name: &str) -> std::process::Command {
    installed(&format!(
        r#"setting() {{ sed -n "s/^$1=-\?//p" root/lib/systemd/system/ssdrig-{name}.service; }}
        set -a
        SSDRIG_COORDINATOR=127.0.0.1:7447
        eval "$(setting Environment)"
        . "root$(setting EnvironmentFile)"
        eval "as $(setting User) $(setting ExecStart)""#
    ))
}

#[test]
#[ignore = "needs root, dpkg-dev, man and systemd"]
fn the_package_works_away_from_the_checkout_and_keeps_its_data_through_upgrade_and_purge() {
    let (home, network) = (home!(), Namespace::new("package"));
    let run = |script: &str| network.start(&home, &installed(script)).ends_with(0);
    let as_its_user = |arguments: &str| run(&format!("as ssdrig /usr/bin/ssdrig {arguments}"));
    install(&home, 1);
    as_its_user("runs");

    let verified = run("systemd-analyze verify root/lib/systemd/system/*.service");
    assert_eq!(verified.stdout + &verified.stderr, "");
    run(
        "systemd-analyze security --offline=true --threshold=20 root/lib/systemd/system/ssdrig-coordinator.service",
    );
    assert!(run("man ssdrig-campaign-apply").stdout.contains("ssdrig campaign apply nightly.toml"));
    let completed = run("set +u; . /usr/share/bash-completion/completions/ssdrig
        COMP_WORDS=(ssdrig camp) COMP_CWORD=1; _ssdrig ssdrig camp ssdrig; echo $COMPREPLY");
    assert_eq!(completed.stdout, "campaign\n");

    let coordinator = network.start(&home, &service("coordinator"));
    coordinator.says("listening");
    let token = as_its_user("token join --json").json()["token"].take();
    let agent = network.start(&home, service("agent").env("SSDRIG_TOKEN", token.as_str().unwrap()));
    agent.says(" connected coordinator");
    let report = as_its_user("run torture --sim vertex3-120 --shorten 20").stdout;
    assert!(report.contains("It slowed down"), "{report}");
    for daemon in [agent, coordinator] {
        daemon.signal(Signal::TERM);
        daemon.ends_with(0);
    }

    let stored = as_its_user("report 1 --samples --json").json();
    home.write("root/etc/default/ssdrig-agent", "OPTIONS=--name=mine\n");
    install(&home, 2);
    assert_eq!(home.read("root/etc/default/ssdrig-agent"), b"OPTIONS=--name=mine\n");
    dpkg(&home, "--purge ssdrig");
    assert!(!home.path("root/usr/bin/ssdrig").exists());
    install(&home, 1);
    assert_eq!(as_its_user("report 1 --samples --json").json(), stored);
    assert_eq!(list(&as_its_user("runs --json").json()["runs"]).len(), 1);
}
