//! What a server lets one client ask of it.

use std::time::Duration;

use crate::control::frame;
use crate::model::error::{Result, bail};
use crate::model::plan::{MAX_QPS, MAX_THREADS, Plan};
use crate::model::spec::{Bytes, Role, Stop};

#[derive(Clone, Copy, Debug)]
pub struct Caps {
    pub memory_bytes: u64,
    pub qps: u32,
    pub threads: u32,
    pub duration: Option<Duration>,
    pub frame_bytes: usize,
}

/// A server for one run has only the product's limits.
impl Default for Caps {
    fn default() -> Self {
        Self {
            memory_bytes: u64::MAX,
            qps: MAX_QPS,
            threads: MAX_THREADS,
            duration: None,
            frame_bytes: frame::DEFAULT_CAP_BYTES,
        }
    }
}

impl Caps {
    /// `plan` has passed its own check.
    pub fn admit(&self, plan: &Plan) -> Result<()> {
        let (qps, threads, memory) = (plan.qps, plan.threads, plan.memory_bytes(Role::Server));
        if qps > self.qps {
            bail!(
                Refused,
                "the test has {qps} QPs and this server allows {} (--max-qps); lower -q",
                self.qps
            );
        }
        if threads > self.threads {
            bail!(
                Refused,
                "the test has {threads} threads and this server allows {} (--max-threads); lower --threads",
                self.threads
            );
        }
        if memory > self.memory_bytes {
            let (needed, most) = (Bytes(memory), Bytes(self.memory_bytes));
            bail!(
                Refused,
                "the test needs {needed} of memory and this server allows {most} (--max-memory); lower -s, -q, -t or -r"
            );
        }
        let each = match plan.stop {
            // These are ended when their time is up.
            Stop::Count { .. } | Stop::Never => 0.0,
            Stop::Time {
                warm_up_seconds,
                window_seconds,
                cool_down_seconds,
            } => warm_up_seconds + window_seconds + cool_down_seconds,
        };
        let seconds = each * plan.sizes_bytes.len() as f64 * f64::from(plan.repeat);
        if let Some(most) = self.duration.filter(|most| seconds > most.as_secs_f64()) {
            bail!(
                Refused,
                "the test would last {seconds:.1} s and this server allows {} s (--max-duration); lower -D",
                most.as_secs()
            );
        }
        Ok(())
    }
}
