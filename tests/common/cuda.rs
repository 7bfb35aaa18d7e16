//! The stand-in CUDA driver of `tests/cuda/stand_in.c`.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use super::job::Finished;
use super::{quoted, shared_library};

static LIBRARY: LazyLock<PathBuf> = LazyLock::new(|| {
    shared_library(
        &Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/cuda/stand_in.c"),
        "libcuda.so.1",
    )
});

/// Put before a command, gives it the stand-in driver without what it `lacks`.
pub fn with_gpu(lacks: &str) -> String {
    format!(
        "STAND_IN_CUDA_LACKS={lacks} LD_PRELOAD={}:$LD_PRELOAD",
        quoted(&*LIBRARY)
    )
}

impl Finished {
    /// The sum of a field, such as `dmabuf` or `arrived`, over the GPU allocations that were freed.
    pub fn gpu_total(&self, name: &str) -> u64 {
        let fields = self
            .stderr
            .lines()
            .filter_map(|line| line.strip_prefix("stand-in cuda: "))
            .flat_map(str::split_whitespace);
        fields
            .filter_map(|field| {
                field
                    .strip_prefix(name)?
                    .strip_prefix('=')?
                    .parse::<u64>()
                    .ok()
            })
            .sum()
    }
}
