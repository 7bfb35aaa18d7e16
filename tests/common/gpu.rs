//! The stand-ins for the GPU vendors' libraries, in `tests/gpu`.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use super::job::Finished;
use super::{quoted, script, shared_library};

static CUDA: LazyLock<PathBuf> = LazyLock::new(|| stand_in("cuda.c", "libcuda.so.1"));
static MLX5: LazyLock<PathBuf> = LazyLock::new(|| stand_in("mlx5.c", "libmlx5.so.1"));
static HIP: LazyLock<PathBuf> = LazyLock::new(|| stand_in("hip.c", "libamdhip64.so.6"));
static HSA: LazyLock<PathBuf> = LazyLock::new(|| stand_in("hsa.c", "libhsa-runtime64.so.1"));
/// A provider is known by the name of its library, so under this name the null device passes for mlx5.
static NULL_AS_MLX5: LazyLock<PathBuf> =
    LazyLock::new(|| shared_library(&script("null_verbs.c"), "libmlx5-rdmav34.so"));

fn stand_in(source: &str, name: &str) -> PathBuf {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/gpu");
    shared_library(&folder.join(source), name)
}

fn preloading(libraries: &[&PathBuf], lacks: &str) -> String {
    let libraries: Vec<String> = libraries.iter().map(quoted).collect();
    let libraries = libraries.join(":");
    format!("STAND_IN_GPU_LACKS={lacks} LD_PRELOAD={libraries}:$LD_PRELOAD")
}

/// Put before a command, gives it the stand-in CUDA driver without what it `lacks`.
pub fn with_gpu(lacks: &str) -> String {
    preloading(&[&CUDA], lacks)
}

/// The same for ROCm.
pub fn with_amd_gpu(lacks: &str) -> String {
    preloading(&[&HIP, &HSA], lacks)
}

/// CUDA, and a null device that has mlx5's Data Direct.
pub fn with_data_direct(lacks: &str) -> String {
    preloading(&[&CUDA, &MLX5, &NULL_AS_MLX5], lacks)
}

impl Finished {
    /// The sum of a field, such as `dmabuf` or `arrived`, over the GPU allocations that were freed.
    pub fn gpu_total(&self, name: &str) -> u64 {
        let fields = self
            .stderr
            .lines()
            .filter_map(|line| line.strip_prefix("stand-in gpu: "))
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
