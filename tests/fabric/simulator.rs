//! A private ibsim, with or without opensm, and programs attached to it as host1.

use std::fs::File;
use std::io::Write;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

use serde_json::Value;

pub const FAULTY: &str = include_str!("faulty.net");
pub const RDMABENCH: &str = env!("CARGO_BIN_EXE_rdmabench");

/// Ends with its owner, also when a test panics.
pub struct Process(pub Child);

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

pub struct Simulator {
    // Dropped in this order: opensm needs ibsim, and both need the folder.
    manager: Option<Process>,
    ibsim: Option<Process>,
    pub folder: tempfile::TempDir,
    socket: String,
}

pub struct Ran {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

pub fn wait_until(what: &str, mut is_done: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(60);
    while !is_done() {
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(20));
    }
}

pub fn preload() -> PathBuf {
    let folders = std::fs::read_dir("/usr/lib")
        .unwrap()
        .map(|entry| entry.unwrap().path());
    let mut candidates = folders.map(|folder| folder.join("umad2sim/libumad2sim.so"));
    candidates
        .find(|path| path.exists())
        .expect("install ibsim-utils, libumad2sim0, opensm and infiniband-diags")
}

impl Simulator {
    pub fn unmanaged(topology: &str) -> Self {
        static STARTED: AtomicU32 = AtomicU32::new(0);
        let socket = format!(
            "rdmabench{}-{}",
            std::process::id(),
            STARTED.fetch_add(1, Ordering::Relaxed)
        );
        let mut simulator = Self {
            manager: None,
            ibsim: None,
            folder: tempfile::tempdir().unwrap(),
            socket,
        };
        std::fs::write(simulator.folder.path().join("fabric.net"), topology).unwrap();
        let log = File::create(simulator.folder.path().join("ibsim.log")).unwrap();
        let mut ibsim = simulator.command("ibsim");
        ibsim
            .env_remove("LD_PRELOAD")
            .args(["-s", "fabric.net"])
            .stdin(Stdio::piped());
        ibsim.stderr(log.try_clone().unwrap()).stdout(log);
        simulator.ibsim = Some(Process(ibsim.spawn().expect("install ibsim-utils")));
        wait_until("ibsim prompts", || simulator.prompts() > 0);
        simulator
    }

    pub fn managed(topology: &str) -> Self {
        let mut simulator = Self::unmanaged(topology);
        let mut opensm = simulator.command("opensm");
        opensm
            .args(["-d2", "-s", "0", "-f", "opensm.log"])
            .stdout(Stdio::null())
            .stderr(Stdio::null());
        simulator.manager = Some(Process(opensm.spawn().expect("install opensm")));
        wait_until("opensm brings the subnet up", || {
            simulator.read("opensm.log").contains("SUBNET UP")
        });
        simulator
    }

    /// Routed by a subnet manager that has since gone, so that nothing undoes a test's changes.
    pub fn routed(topology: &str) -> Self {
        let simulator = Self::unmanaged(topology);
        simulator.run("opensm", "-o -d2 -f opensm.log");
        assert!(
            simulator.read("opensm.log").contains("SUBNET UP"),
            "opensm failed"
        );
        simulator
    }

    pub fn read(&self, file: &str) -> String {
        std::fs::read_to_string(self.folder.path().join(file)).unwrap_or_default()
    }

    fn prompts(&self) -> usize {
        self.read("ibsim.log").matches("sim>").count()
    }

    pub fn console(&mut self, line: &str) {
        let before = self.prompts();
        let input = self.ibsim.as_mut().unwrap().0.stdin.as_mut().unwrap();
        input.write_all(format!("{line}\n").as_bytes()).unwrap();
        wait_until("ibsim takes the command", || self.prompts() > before);
    }

    pub fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.current_dir(self.folder.path()).stdin(Stdio::null());
        command
            .env("PATH", std::env::var("PATH").unwrap() + ":/usr/sbin")
            .env("LD_PRELOAD", preload());
        command
            .env("IBSIM_SOCKNAME", &self.socket)
            .env("SIM_HOST", "host1")
            .env_remove("IBSIM_SERVER_NAME");
        command
            .env("OSM_TMP_DIR", self.folder.path())
            .env("OSM_CACHE_DIR", self.folder.path());
        command
    }

    pub fn finish(&self, command: &mut Command) -> Ran {
        let file = |name| File::create(self.folder.path().join(name)).unwrap();
        let mut process = Process(
            command
                .stdout(file("stdout"))
                .stderr(file("stderr"))
                .spawn()
                .unwrap(),
        );
        wait_until("the program ends", || {
            process.0.try_wait().unwrap().is_some()
        });
        let code = process
            .0
            .wait()
            .unwrap()
            .code()
            .expect("a signal ended the program");
        Ran {
            code,
            stdout: self.read("stdout"),
            stderr: self.read("stderr"),
        }
    }

    pub fn run(&self, program: &str, arguments: &str) -> Ran {
        self.finish(self.command(program).args(arguments.split_whitespace()))
    }

    pub fn text(&self, arguments: &str) -> Ran {
        self.run(RDMABENCH, arguments)
    }

    /// The document of a command that must exit with `code`.
    #[track_caller]
    pub fn json(&self, arguments: &str, code: i32) -> Value {
        let ran = self.text(&format!("{arguments} --json -"));
        assert_eq!(ran.code, code, "{arguments}: {}{}", ran.stderr, ran.stdout);
        let document: Value = serde_json::from_str(&ran.stdout).unwrap();
        assert_eq!(document["schema"], "rdmabench/1");
        assert_eq!(
            document["status"],
            if matches!(code, 0 | 4) {
                "ok"
            } else {
                "failed"
            }
        );
        document
    }

    /// The message of a command that must fail with `code`.
    #[track_caller]
    pub fn error(&self, arguments: &str, code: i32) -> String {
        self.json(arguments, code)["error"]["message"]
            .as_str()
            .unwrap()
            .into()
    }
}

/// Each finding as `code node port`, sorted.
pub fn findings(document: &Value) -> Vec<String> {
    let one = |finding: &Value| {
        let (node, port) = (
            finding["evidence"]["node"].as_str().unwrap(),
            &finding["evidence"]["port"],
        );
        assert!(
            finding["message"]
                .as_str()
                .unwrap()
                .contains(&format!("{node} port {port}")),
            "{finding}"
        );
        format!("{} {node} {port}", finding["code"].as_str().unwrap())
    };
    let mut findings: Vec<_> = document["findings"]
        .as_array()
        .unwrap()
        .iter()
        .map(one)
        .collect();
    findings.sort();
    findings
}

#[track_caller]
pub fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "expected {part:?} in:\n{text}");
}
