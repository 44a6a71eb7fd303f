//! The live page, which the patched host and the plug-in both serve. It is one document, and loads nothing else.

pub(crate) mod markdown;

use std::ffi::CStr;

/// For its `Content-Security-Policy` header.
pub(crate) const SECURITY_POLICY: &CStr = c"default-src 'none'; connect-src 'self'; img-src data:; \
    script-src 'unsafe-inline'; style-src 'unsafe-inline'; form-action 'none'";

pub(crate) const PAGE: &str = concat!(
    include_str!("head.html"),
    "<style>\n",
    include_str!("style.css"),
    include_str!("chat.css"),
    "</style>\n",
    include_str!("body.html"),
    "<script type=\"module\">\n",
    include_str!("text.js"),
    include_str!("api.js"),
    include_str!("outlook.js"),
    include_str!("rates.js"),
    include_str!("map.js"),
    include_str!("machines.js"),
    include_str!("markdown.js"),
    include_str!("turn.js"),
    include_str!("log.js"),
    include_str!("chat.js"),
    include_str!("main.js"),
    "</script>\n</html>\n",
);
