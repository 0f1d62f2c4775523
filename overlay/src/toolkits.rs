//! Finds the parts of the user's ROCm or CUDA.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use lf_switches::Gpu;

use crate::build::Backend;
use crate::process::Tool;
use crate::{Error, Result};

static HIPCC: LazyLock<Tool> = LazyLock::new(|| {
    let names = places("hipcc", &["ROCM_PATH"], "/opt/rocm");
    Tool::new("ROCm's hipcc", names, "install ROCm 6.3 or later, with hipBLAS and rocBLAS")
});
static NVCC: LazyLock<Tool> = LazyLock::new(|| {
    let names = places("nvcc", &["CUDA_PATH", "CUDA_HOME"], "/usr/local/cuda");
    Tool { variable: Some("CUDACXX"), ..Tool::new("CUDA's nvcc", names, "install the CUDA toolkit 12 or later") }
});

/// `program` on the PATH, then in the folders that `variables` name, then in the toolkit's usual one.
fn places(program: &'static str, variables: &[&str], usual: &str) -> &'static [&'static str] {
    let roots = variables.iter().filter_map(|name| std::env::var(name).ok()).chain([usual.to_owned()]);
    let inside = roots.map(|root| &*format!("{}/bin/{program}", root.trim()).leak());
    [program].into_iter().chain(inside).collect::<Vec<_>>().leak()
}

impl Backend {
    pub fn compiler(self) -> Option<Tool> {
        match self {
            Self::Cpu => None,
            Self::Hip => Some(*HIPCC),
            Self::Cuda => Some(*NVCC),
        }
    }
}

/// The variables with which cmake finds the toolkit that we found. It looks for nvcc and hipconfig on the PATH, and the base
/// looks for ROCm's libraries under ROCM_PATH.
pub fn environment(backend: Backend) -> Vec<(&'static str, OsString)> {
    let Some(compiler) = backend.compiler().and_then(|compiler| compiler.find().ok()) else { return Vec::new() };
    let mut variables = Vec::new();
    if which::which(compiler.file_name().unwrap_or_default()).ok().as_ref() != Some(&compiler) {
        let path = std::env::var_os("PATH").unwrap_or_default();
        let folders = compiler.parent().map(Path::to_owned).into_iter().chain(std::env::split_paths(&path));
        variables.extend(std::env::join_paths(folders).map(|path| ("PATH", path)));
    }
    if backend == Backend::Hip && std::env::var_os("ROCM_PATH").is_none() {
        let root = root_of(&compiler).filter(|root| root.join("lib/cmake/hip").is_dir());
        variables.extend(root.map(|root| ("ROCM_PATH", root.into())));
    }
    variables
}

fn root_of(compiler: &Path) -> Option<PathBuf> {
    Some(compiler.canonicalize().ok()?.parent()?.parent()?.to_owned())
}

/// The folders that may hold a toolkit's libraries.
fn library_folders(backend: Backend) -> Vec<PathBuf> {
    let named = std::env::var_os(if backend == Backend::Hip { "ROCM_PATH" } else { "CUDA_PATH" }).map(PathBuf::from);
    let of_compiler = backend.compiler().and_then(|compiler| root_of(&compiler.find().ok()?));
    let roots = named.into_iter().chain(of_compiler).chain(["/usr".into()]);
    let arch = std::env::consts::ARCH;
    let inner =
        ["lib".to_owned(), "lib64".to_owned(), format!("lib/{arch}-linux-gnu"), format!("targets/{arch}-linux/lib")];
    roots.flat_map(|root| inner.clone().map(|inner| root.join(inner))).collect()
}

/// The GEMM library's name, and where it is.
pub fn blas_library(backend: Backend) -> (&'static str, Result<PathBuf>) {
    let (name, file, install) = match backend {
        Backend::Hip => ("hipBLASLt", "libhipblaslt.so", "install hipblaslt-dev (Debian: libhipblaslt-dev)"),
        _ => ("cuBLASLt", "libcublasLt.so", "install the CUDA toolkit's cuBLAS"),
    };
    let found = library_folders(backend).into_iter().map(|folder| folder.join(file)).find(|path| path.exists());
    (name, found.ok_or_else(|| Error::failed(format!("{name} is missing")).then(install)))
}

/// The folder in which hipBLASLt has kernels for `gpu`.
pub fn hipblaslt_kernels(gpu: &Gpu) -> Result<PathBuf> {
    let folders = match std::env::var_os("HIPBLASLT_TENSILE_LIBPATH") {
        Some(folder) => vec![folder.into()],
        None => library_folders(Backend::Hip).into_iter().map(|folder| folder.join("hipblaslt")).collect(),
    };
    folders.iter().find_map(|folder| kernels_in(folder, gpu)).ok_or_else(|| {
        Error::failed(format!("hipBLASLt has no kernels for {gpu}"))
            .then("install a hipBLASLt that has them, or set HIPBLASLT_TENSILE_LIBPATH")
    })
}

fn kernels_in(folder: &Path, gpu: &Gpu) -> Option<PathBuf> {
    let is_kernels = |name: &str| name.starts_with("TensileLibrary") && name.contains(&gpu.to_string());
    let mut files = walkdir::WalkDir::new(folder).max_depth(4).into_iter().flatten();
    files.find(|file| is_kernels(&file.file_name().to_string_lossy())).map(|file| file.path().with_file_name(""))
}
