//! A test of the Kubernetes manifests, which it applies to a real API server. There is no kubelet,
//! so the test itself starts each container's command as the manifests describe it.

use std::fs;

use serde_json::{Value, json};
use ssdrig_tests::host::Namespace;
use ssdrig_tests::{Home, Process, Signal, eventually, home, list};

use crate::{bash, in_repository, installed_tool};

/// The name of the node that every pod is taken to run on.
const NODE_NAME: &str = "node-1.lab";

/// A Kubernetes control plane and its imitated pods, which all share one network namespace.
struct Cluster {
    home: Home,
    network: Namespace,
}

impl Cluster {
    /// Starts a shell script that can run etcd and the Kubernetes programs.
    fn start_script(&self, script: &str) -> Process {
        let tools = installed_tool("conda/bin");
        let script = format!("PATH={}:$PATH HOME=$PWD\n{script}", tools.display());
        self.network.start(&self.home, &bash(&script))
    }

    /// Starts etcd and the API server, and waits until the API server is ready.
    fn start_control_plane(&self) -> [Process; 2] {
        self.home.write("tokens", "secret,admin,admin,system:masters\n");
        let etcd = self.start_script("exec etcd --data-dir etcd --unsafe-no-fsync");
        let api_server = self.start_script(
            "openssl genrsa -out key.pem
            exec kube-apiserver --etcd-servers http://127.0.0.1:2379 --cert-dir certificates \
                --bind-address 127.0.0.1 --advertise-address 192.0.2.1 \
                --endpoint-reconciler-type none --allow-privileged --token-auth-file tokens \
                --disable-admission-plugins ServiceAccount \
                --service-account-issuer https://test --service-account-key-file key.pem \
                --service-account-signing-key-file key.pem --service-cluster-ip-range 10.0.0.0/24",
        );
        eventually("the API server", || self.kubectl("get --raw /readyz").wait().status == Some(0));
        [etcd, api_server]
    }

    /// Starts kubectl as the administrator. `arguments` are part of a shell command.
    fn kubectl(&self, arguments: &str) -> Process {
        self.start_script(&format!(
            "kubectl --server https://127.0.0.1:6443 \
                --certificate-authority certificates/apiserver.crt \
                --token secret --namespace ssdrig --warnings-as-errors {arguments}"
        ))
    }

    /// Returns the specification of the pods of a `resource`, such as `daemonset/ssdrig-agent`.
    fn pod_spec(&self, resource: &str) -> Value {
        let mut object =
            self.kubectl(&format!("get {resource} --output json")).assert_exit(0).json();
        object["spec"]["template"]["spec"].take()
    }

    /// Returns the value that a kubelet would give to one entry of a container's `env`.
    fn resolve_variable(&self, variable: &Value) -> String {
        let source = &variable["valueFrom"];
        if source["fieldRef"]["fieldPath"] == "spec.nodeName" {
            return NODE_NAME.into();
        }

        let secret = &source["secretKeyRef"];
        if let Some(name) = secret["name"].as_str()
            && let Some(key) = secret["key"].as_str()
        {
            let arguments =
                format!("get secret {name} --output 'jsonpath={{.data.{key}}}' | base64 --decode");
            return self.kubectl(&arguments).assert_exit(0).stdout;
        }

        variable["value"].as_str().unwrap().into()
    }

    /// Starts ssdrig as if in the first container of `pod`, with that container's user, variables
    /// and first volume. `arguments` is a JSON array.
    fn start_in_pod(&self, pod: &Value, arguments: &Value) -> Process {
        let container = &pod["containers"][0];
        let user_id = |spec: &Value| spec["securityContext"]["runAsUser"].as_u64();
        let user = user_id(container).or(user_id(pod)).unwrap();

        // A folder that is named after the container stands for its volume.
        let volume = container["name"].as_str().unwrap();
        fs::create_dir_all(self.home.path(volume)).unwrap();
        let mount = container["volumeMounts"][0]["mountPath"].as_str().unwrap();
        // The script hides /var/lib behind a tmpfs, so the mount point is not made on the machine.
        assert!(mount.starts_with("/var/lib/"));

        let mut command = bash(&format!(
            r#"mount -t tmpfs tmpfs /var/lib && mkdir {mount} && touch /var/lib/binary
            chown {user} {volume} && mount --bind {volume} {mount}
            mount --bind "$0" /var/lib/binary && mount --bind hosts /etc/hosts && cd /
            exec setpriv --reuid {user} --regid {user} --clear-groups /var/lib/binary "$@""#
        ));
        command.arg(env!("CARGO_BIN_EXE_ssdrig"));

        // Kubernetes replaces `$(NAME)` in an argument with the value of that variable.
        let mut words: Vec<String> =
            list(arguments).iter().map(|word| word.as_str().unwrap().to_owned()).collect();
        for variable in list(&container["env"]) {
            let name = variable["name"].as_str().unwrap();
            let value = self.resolve_variable(variable);
            for word in &mut words {
                *word = word.replace(&format!("$({name})"), &value);
            }
            command.env(name, value);
        }

        self.network.start(&self.home, command.args(words))
    }

    /// Starts the command that the first container of `pod` runs.
    fn start_container(&self, pod: &Value) -> Process {
        self.start_in_pod(pod, &pod["containers"][0]["args"])
    }

    /// Runs the pod's startup, readiness and liveness probes, and returns whether each succeeded.
    fn run_probes(&self, pod: &Value) -> [bool; 3] {
        ["startupProbe", "readinessProbe", "livenessProbe"].map(|probe| {
            let command = list(&pod["containers"][0][probe]["exec"]["command"]);
            assert_eq!(command[0], "ssdrig");
            self.start_in_pod(pod, &command[1..].into()).wait().status == Some(0)
        })
    }
}

#[test]
#[ignore = "needs root, etcd and Kubernetes"]
fn the_api_server_takes_the_manifests_and_their_commands_make_a_lab() {
    let cluster = Cluster { home: home!(), network: Namespace::new("cluster") };
    let _control_plane = cluster.start_control_plane();

    let manifests = in_repository("deploy/kubernetes");
    let apply = format!("apply --validate=strict --kustomize {}", manifests.display());
    cluster.kubectl(&apply).assert_exit(0);
    let coordinator_pod = cluster.pod_spec("statefulset/ssdrig-coordinator");
    let agent_pod = cluster.pod_spec("daemonset/ssdrig-agent");

    // There is no cluster DNS, so the pods get a hosts file that has the service's name.
    let service =
        cluster.kubectl("get service --output jsonpath={..metadata.name}").assert_exit(0).stdout;
    cluster.home.write("hosts", format!("127.0.0.1 {service}\n"));

    assert_eq!(cluster.run_probes(&coordinator_pod), [false; 3]);
    let coordinator = cluster.start_container(&coordinator_pod);
    coordinator.await_stderr("listening");
    assert_eq!(cluster.run_probes(&coordinator_pod), [true; 3]);

    let ask_coordinator =
        |arguments: Value| cluster.start_in_pod(&coordinator_pod, &arguments).assert_exit(0).json();
    let join_token = ask_coordinator(json!(["token", "join", "--json"]))["token"].take();
    let create_secret =
        format!("create secret generic ssdrig-join --from-literal token={join_token}");
    cluster.kubectl(&create_secret).assert_exit(0);

    // When the agent's pod starts again, the join token has been used. The agent must then find its
    // own token in its volume.
    for _ in 0..2 {
        let agent = cluster.start_container(&agent_pod);
        agent.await_stderr("\"connected\"");
        let agents = ask_coordinator(json!(["agents", "--json"]));
        assert_eq!(agents["agents"][0]["host"], NODE_NAME);
        assert_eq!(agents["agents"][0]["online"], true);
        agent.signal(Signal::TERM);
        agent.assert_exit(0);
    }

    coordinator.signal(Signal::TERM);
    coordinator.assert_exit(0);
    assert_eq!(cluster.run_probes(&coordinator_pod), [false; 3]);
}
