#include "server/host-files.h"

#include "ggml-backend.h"
#include "llama.h"

#include <filesystem>
#include <set>

#ifdef _WIN32
#    define WIN32_LEAN_AND_MEAN
#    include <windows.h>
#else
#    include <dlfcn.h>
#endif

namespace expert_cache {
namespace {

// The program or library that holds `address`. "" if none does.
#ifdef _WIN32
std::string file_holding(const void * address) {
    const DWORD flags  = GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS | GET_MODULE_HANDLE_EX_FLAG_UNCHANGED_REFCOUNT;
    HMODULE     module = nullptr;
    if (!GetModuleHandleExW(flags, static_cast<LPCWSTR>(address), &module)) {
        return "";
    }
    std::wstring path(32768, L'\0');
    path.resize(GetModuleFileNameW(module, path.data(), DWORD(path.size())));
    return std::filesystem::path(path).u8string();
}
#else
std::string file_holding(const void * address) {
    Dl_info found = {};
    if (dladdr(address, &found) == 0 || found.dli_fname == nullptr) {
        return "";
    }
    // Linux gives the name that a program was started by, which may have been looked up in PATH.
    const bool is_bare_name = !std::filesystem::path(found.dli_fname).has_parent_path();
    return is_bare_name ? "/proc/self/exe" : found.dli_fname;
}
#endif

}  // namespace

std::vector<std::string> host_files() {
    // These are data, since the address of another library's function may be that of a stub in this one.
    std::vector<const void *> addresses = { "in the server", llama_flash_attn_type_name(LLAMA_FLASH_ATTN_TYPE_AUTO),
                                            ggml_type_name(GGML_TYPE_F32) };
    for (size_t index = 0; index < ggml_backend_reg_count(); ++index) {
        addresses.push_back(ggml_backend_reg_get(index));
    }
    std::vector<std::string> files;
    std::set<std::string>    seen = { "" };
    for (const void * address : addresses) {
        const std::string file = file_holding(address);
        if (seen.insert(file).second) {
            files.push_back(file);
        }
    }
    return files;
}

}  // namespace expert_cache
