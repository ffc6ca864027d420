//! The manifests, applied to a real API server. With no kubelet, the test starts their containers' commands.

use std::fs;
use std::process::Command;

use serde_json::{Value, json};
use ssdrig_tests::host::Namespace;
use ssdrig_tests::{Home, Process, Signal, eventually, home, list};

use crate::{bash, in_repository, peer};

const NODE: &str = "node-1.lab";

struct Cluster {
    home: Home,
    network: Namespace,
}

impl Cluster {
    fn start(&self, script: &str) -> Process {
        let script = format!("PATH={}:$PATH HOME=$PWD\n{script}", peer("conda/bin").display());
        self.network.start(&self.home, &bash(&script))
    }

    fn control_plane(&self) -> [Process; 2] {
        self.home.write("tokens", "secret,admin,admin,system:masters\n");
        let etcd = self.start("exec etcd --data-dir etcd --unsafe-no-fsync");
        let server = self.start(
            "openssl genrsa -out key.pem
            exec kube-apiserver --etcd-servers http://127.0.0.1:2379 --cert-dir certificates \
                --bind-address 127.0.0.1 --advertise-address 192.0.2.1 --endpoint-reconciler-type none \
                --allow-privileged --token-auth-file tokens --disable-admission-plugins ServiceAccount \
                --service-account-issuer https://test --service-account-key-file key.pem \
                --service-account-signing-key-file key.pem --service-cluster-ip-range 10.0.0.0/24",
        );
        eventually("the API server", || self.kubectl("get --raw /readyz").wait().status == Some(0));
        [etcd, server]
    }

    fn kubectl(&self, arguments: &str) -> Process {
        self.start(&format!(
            "kubectl --server https://127.0.0.1:6443 --certificate-authority certificates/apiserver.crt \
                --token secret --namespace ssdrig --warnings-as-errors {arguments}"
        ))
    }

    fn pod(&self, of: &str) -> Value {
        self.kubectl(&format!("get {of} --output json")).ends_with(0).json()["spec"]["template"]["spec"].take()
    }

    fn variable(&self, variable: &Value) -> String {
        let from = &variable["valueFrom"];
        if from["fieldRef"]["fieldPath"] == "spec.nodeName" {
            return NODE.into();
        }
        let secret = &from["secretKeyRef"];
        let Some((name, key)) = secret["name"].as_str().zip(secret["key"].as_str()) else {
            return variable["value"].as_str().unwrap().into();
        };
        let read =
            format!("get secret {name} --output 'jsonpath={{.data.{key}}}' | base64 --decode");
        self.kubectl(&read).ends_with(0).stdout
    }

    /// Runs ssdrig with the `pod`'s user, variables and first volume.
    fn exec(&self, pod: &Value, arguments: &Value) -> Process {
        let container = &pod["containers"][0];
        let user = [container, pod]
            .iter()
            .find_map(|it| it["securityContext"]["runAsUser"].as_u64())
            .unwrap();
        let volume = container["name"].as_str().unwrap();
        let mount = container["volumeMounts"][0]["mountPath"].as_str().unwrap();
        assert!(mount.starts_with("/var/lib/"));
        fs::create_dir_all(self.home.path(volume)).unwrap();

        let mut command: Command = bash(&format!(
            r#"mount -t tmpfs tmpfs /var/lib && mkdir {mount} && touch /var/lib/binary
            chown {user} {volume} && mount --bind {volume} {mount}
            mount --bind "$0" /var/lib/binary && mount --bind hosts /etc/hosts && cd /
            exec setpriv --reuid {user} --regid {user} --clear-groups /var/lib/binary "$@""#
        ));
        command.arg(env!("CARGO_BIN_EXE_ssdrig"));
        let mut words: Vec<_> =
            list(arguments).iter().map(|it| it.as_str().unwrap().to_owned()).collect();
        for variable in list(&container["env"]) {
            let (name, value) = (variable["name"].as_str().unwrap(), self.variable(variable));
            words.iter_mut().for_each(|word| *word = word.replace(&format!("$({name})"), &value));
            command.env(name, value);
        }
        self.network.start(&self.home, command.args(words))
    }
}

#[test]
#[ignore = "needs root, etcd and Kubernetes"]
fn the_api_server_takes_the_manifests_and_their_commands_make_a_lab() {
    let cluster = Cluster { home: home!(), network: Namespace::new("cluster") };
    let _servers = cluster.control_plane();
    let manifests = in_repository("deploy/kubernetes");
    cluster
        .kubectl(&format!("apply --validate=strict --kustomize {}", manifests.display()))
        .ends_with(0);
    let [office, bench] =
        ["statefulset/ssdrig-coordinator", "daemonset/ssdrig-agent"].map(|it| cluster.pod(it));
    let service =
        cluster.kubectl("get service --output jsonpath={..metadata.name}").ends_with(0).stdout;
    cluster.home.write("hosts", format!("127.0.0.1 {service}\n"));

    let probes = || {
        ["startupProbe", "readinessProbe", "livenessProbe"].map(|probe| {
            let command = list(&office["containers"][0][probe]["exec"]["command"]);
            assert_eq!(command[0], "ssdrig");
            cluster.exec(&office, &command[1..].into()).wait().status == Some(0)
        })
    };
    assert_eq!(probes(), [false; 3]);
    let coordinator = cluster.exec(&office, &office["containers"][0]["args"]);
    coordinator.says("listening");
    assert_eq!(probes(), [true; 3]);

    let join = cluster.exec(&office, &json!(["token", "join", "--json"])).ends_with(0).json();
    cluster
        .kubectl(&format!(
            "create secret generic ssdrig-join --from-literal token={}",
            join["token"]
        ))
        .ends_with(0);
    // The second pod finds the join token spent, and its own token in its volume.
    for _ in 0..2 {
        let agent = cluster.exec(&bench, &bench["containers"][0]["args"]);
        agent.says("\"connected\"");
        let agents = cluster.exec(&office, &json!(["agents", "--json"])).ends_with(0).json();
        assert!(agents["agents"][0]["host"] == NODE && agents["agents"][0]["online"] == true);
        agent.signal(Signal::TERM);
        agent.ends_with(0);
    }
    coordinator.signal(Signal::TERM);
    coordinator.ends_with(0);
    assert_eq!(probes(), [false; 3]);
}
