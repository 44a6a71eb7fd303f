//! Which GPU back end to build, where the user has not said.

use std::env;
use std::path::{Path, PathBuf};

use crate::process::ask;

const BACK_ENDS: [&str; 7] = ["CUDA", "VULKAN", "HIP", "SYCL", "METAL", "MUSA", "OPENCL"];

pub(super) struct Choice {
    pub definitions: Vec<String>,
    /// For the user.
    pub why: String,
}

/// What this machine has.
#[derive(Default)]
struct Tools {
    nvcc: Option<PathBuf>,
    has_nvidia_gpu: bool,
    /// Only if Vulkan's headers are there too.
    glslc: Option<PathBuf>,
}

fn folders_in(variables: &[&str]) -> Vec<PathBuf> {
    variables.iter().filter_map(env::var_os).map(PathBuf::from).collect()
}

/// On PATH, or else in the `bin` of one of `kits`.
fn find(program: &str, kits: &[PathBuf]) -> Option<PathBuf> {
    let in_kit = |kit: &PathBuf| which::which(kit.join("bin").join(program)).ok();
    which::which(program).ok().or_else(|| kits.iter().find_map(in_kit))
}

impl Tools {
    fn find() -> Self {
        let cuda_kits = [folders_in(&["CUDA_PATH", "CUDA_HOME"]), vec!["/usr/local/cuda".into(), "/opt/cuda".into()]];
        let chosen_nvcc = env::var_os("CUDACXX").and_then(|name| which::which(name).ok());
        let vulkan_kits = [folders_in(&["VULKAN_SDK"]), vec!["/usr".into()]].concat();
        let has_headers = vulkan_kits.iter().any(|kit| kit.join("include/vulkan/vulkan.hpp").exists());
        Self {
            nvcc: chosen_nvcc.or_else(|| find("nvcc", &cuda_kits.concat())),
            has_nvidia_gpu: ask("nvidia-smi", &["-L"]).is_ok_and(|listed| listed.contains("GPU ")),
            glslc: find("glslc", &vulkan_kits).filter(|_| has_headers),
        }
    }

    fn choose(&self) -> Choice {
        let with = |definitions: &[&str], why: String| Choice {
            definitions: definitions.iter().map(|&definition| definition.to_owned()).collect(),
            why,
        };
        let shown = |path: &Path| path.display().to_string();
        match (self.nvcc.as_deref().map(shown), self.glslc.as_deref().map(shown)) {
            (Some(nvcc), _) if self.has_nvidia_gpu => {
                with(&["GGML_CUDA=ON", &format!("CMAKE_CUDA_COMPILER={nvcc}")], format!("for CUDA, with {nvcc}"))
            }
            (_, Some(glslc)) => with(&["GGML_VULKAN=ON"], format!("for Vulkan, with {glslc}")),
            // Such a build would not even start without NVIDIA's driver.
            (Some(nvcc), None) => {
                let advice = "-D GGML_CUDA=ON builds for CUDA all the same";
                with(&[], format!("for the CPU: there is {nvcc}, but nvidia-smi finds no GPU. {advice}"))
            }
            (None, None) if self.has_nvidia_gpu => {
                with(&[], "for the CPU: there is an NVIDIA GPU, but no nvcc. Install the CUDA toolkit".to_owned())
            }
            (None, None) => with(&[], "for the CPU, as there is neither nvcc nor a Vulkan SDK".to_owned()),
        }
    }
}

/// `None` if the definitions name a back end.
pub(super) fn choose(definitions: &[String]) -> Option<Choice> {
    let names_back_end = |definition: &String| {
        let name = definition.split(['=', ':']).next().and_then(|name| name.strip_prefix("GGML_"));
        name.is_some_and(|name| BACK_ENDS.contains(&name))
    };
    if definitions.iter().any(names_back_end) {
        return None;
    }
    if cfg!(target_os = "macos") {
        return Some(Choice { definitions: Vec::new(), why: "for Metal".to_owned() });
    }
    Some(Tools::find().choose())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cuda_comes_before_vulkan_but_only_with_a_gpu() {
        let first = |tools: Tools| tools.choose().definitions.first().cloned().unwrap_or_default();
        let both = || Tools { nvcc: Some("nvcc".into()), has_nvidia_gpu: true, glslc: Some("glslc".into()) };
        assert_eq!(first(both()), "GGML_CUDA=ON");
        assert_eq!(first(Tools { has_nvidia_gpu: false, ..both() }), "GGML_VULKAN=ON");
        assert_eq!(first(Tools { nvcc: Some("nvcc".into()), ..Tools::default() }), "");
    }

    #[test]
    fn the_users_own_back_end_stands() {
        assert!(["GGML_CUDA=OFF", "GGML_HIP:BOOL=ON"].iter().all(|given| choose(&[given.to_string()]).is_none()));
        assert!(choose(&["GGML_NATIVE=OFF".to_owned()]).is_some());
    }
}
