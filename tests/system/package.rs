//! A test of the Debian package. The package is installed under the folder `root` in the test's
//! home, and not on the machine.

use std::fs;
use std::process::Command;

use ssdrig_tests::host::{Namespace, run_program};
use ssdrig_tests::{Home, Signal, home, list};

use crate::{bash, in_repository};

/// Runs dpkg on the test's own root folder.
fn dpkg(home: &Home, arguments: &str) {
    let root = home.path("root");
    fs::create_dir_all(root.join("var/lib/dpkg")).unwrap();
    fs::create_dir_all(root.join("etc")).unwrap();

    let root = root.display();
    run_program(&format!(
        "dpkg --root {root} --log {root}/log --force-depends --force-script-chrootless {arguments}"
    ));
}

/// Builds a package of the binary under test with this Debian `revision`, and installs it.
fn build_and_install(home: &Home, revision: u32) {
    let package = run_program(&format!(
        "{} {} {} {revision}",
        in_repository("deploy/debian/build").display(),
        env!("CARGO_BIN_EXE_ssdrig"),
        home.path("").display()
    ));
    dpkg(home, &format!("--install {package}"));
}

/// Prepares a `script` that sees the package's `/usr`, `/var/lib` and users as the machine's own.
/// In the script, `as USER COMMAND` takes the place of sudo.
///
/// The command mounts over system folders, so it must be started with [`Namespace::start`], which
/// keeps those mounts private.
fn script_with_package(script: &str) -> Command {
    bash(&format!(
        "mount -t overlay overlay -o lowerdir=root/usr:/usr /usr
        mount --bind root/var/lib /var/lib
        echo root:x:0:0::/var/lib/root:/bin/sh | cat - root/etc/passwd /etc/passwd >passwd
        mount --bind passwd /etc/passwd
        as() {{ HOME=$(getent passwd $1 | cut -d: -f6) \
            exec setpriv --reuid $1 --regid $(id -g $1) --clear-groups \"${{@:2}}\"; }}
        {script}"
    ))
}

/// Prepares the command that systemd would start for the unit `ssdrig-NAME.service`. It has the
/// unit's user and environment, but not its sandbox.
fn service_command(name: &str) -> Command {
    script_with_package(&format!(
        r#"setting() {{ sed -n "s/^$1=-\?//p" root/lib/systemd/system/ssdrig-{name}.service; }}
        set -a
        SSDRIG_COORDINATOR=127.0.0.1:7447
        eval "$(setting Environment)"
        . "root$(setting EnvironmentFile)"
        eval "as $(setting User) $(setting ExecStart)""#
    ))
}

/// Checks the installed package's systemd units, man pages and bash completion.
fn check_units_and_documentation(home: &Home, network: &Namespace) {
    let run = |script: &str| network.start(home, &script_with_package(script)).assert_exit(0);

    let verified = run("systemd-analyze verify root/lib/systemd/system/*.service");
    assert_eq!(verified.stdout, "");
    assert_eq!(verified.stderr, "");
    // This fails if systemd rates the unit's exposure above 20 out of 100.
    run("systemd-analyze security --offline=true --threshold=20 \
        root/lib/systemd/system/ssdrig-coordinator.service");

    assert!(run("man ssdrig-campaign-apply").stdout.contains("ssdrig campaign apply nightly.toml"));

    let completed = run("set +u; . /usr/share/bash-completion/completions/ssdrig
        COMP_WORDS=(ssdrig camp) COMP_CWORD=1; _ssdrig ssdrig camp ssdrig; echo $COMPREPLY");
    assert_eq!(completed.stdout, "campaign\n");
}

#[test]
#[ignore = "needs root, dpkg-dev, man and systemd"]
fn the_package_works_away_from_the_checkout_and_keeps_its_data_through_upgrade_and_purge() {
    let home = home!();
    let network = Namespace::new("package");
    let run_as_ssdrig = |arguments: &str| {
        let script = script_with_package(&format!("as ssdrig /usr/bin/ssdrig {arguments}"));
        network.start(&home, &script).assert_exit(0)
    };
    build_and_install(&home, 1);
    run_as_ssdrig("runs");
    check_units_and_documentation(&home, &network);

    // The two services make a lab, and the built-in plans and models work without the checkout.
    let coordinator = network.start(&home, &service_command("coordinator"));
    coordinator.await_stderr("listening");
    let token = run_as_ssdrig("token join --json").json()["token"].take();
    let mut agent_command = service_command("agent");
    agent_command.env("SSDRIG_TOKEN", token.as_str().unwrap());
    let agent = network.start(&home, &agent_command);
    agent.await_stderr(" connected coordinator");
    let report = run_as_ssdrig("run torture --sim vertex3-120 --shorten 20").stdout;
    assert!(report.contains("slowed down from"), "{report}");
    for daemon in [agent, coordinator] {
        daemon.signal(Signal::TERM);
        daemon.assert_exit(0);
    }
    let stored_report = run_as_ssdrig("report 1 --samples --json").json();

    // An upgrade keeps the administrator's settings.
    home.write("root/etc/default/ssdrig-agent", "OPTIONS=--name=mine\n");
    build_and_install(&home, 2);
    assert_eq!(home.read("root/etc/default/ssdrig-agent"), b"OPTIONS=--name=mine\n");

    // Purging the package removes the program, but keeps the results.
    dpkg(&home, "--purge ssdrig");
    assert!(!home.path("root/usr/bin/ssdrig").exists());
    build_and_install(&home, 1);
    assert_eq!(run_as_ssdrig("report 1 --samples --json").json(), stored_report);
    assert_eq!(list(&run_as_ssdrig("runs --json").json()["runs"]).len(), 1);
}
