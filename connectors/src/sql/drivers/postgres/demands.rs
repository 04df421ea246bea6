//! The options by which a URL of libpq demands something of its server.

use tokio_postgres::config::{ChannelBinding, TargetSessionAttrs};

use crate::sql::core::Server;

pub(super) struct Demands {
    pub channel_binding: ChannelBinding,
    pub session: TargetSessionAttrs,
}

impl Demands {
    pub(super) fn of(server: &Server) -> Result<Self, String> {
        if !matches!(server.option("gssencmode"), None | Some("disable" | "prefer")) {
            return Err("`gssencmode` can only be disable or prefer, since encryption is by TLS alone".into());
        }
        Ok(Self {
            channel_binding: match server.option("channel_binding") {
                Some("disable") => ChannelBinding::Disable,
                None | Some("prefer") => ChannelBinding::Prefer,
                Some("require") => ChannelBinding::Require,
                Some(_) => return Err("`channel_binding` is disable, prefer or require".into()),
            },
            session: match server.option("target_session_attrs") {
                None | Some("any" | "prefer-standby") => TargetSessionAttrs::Any,
                Some("read-write") => TargetSessionAttrs::ReadWrite,
                Some("read-only") => TargetSessionAttrs::ReadOnly,
                Some(_) => {
                    return Err(
                        "`target_session_attrs` is any, read-write, read-only or prefer-standby".into()
                    );
                }
            },
        })
    }
}
