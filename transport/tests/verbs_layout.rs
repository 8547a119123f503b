//! The bindings of `libibverbs` are checked in, so a C compiler compares them with the real header.

#![allow(unsafe_code, unused_unsafe)]

#[allow(warnings, unreachable_pub, missing_docs, clippy::all, clippy::undocumented_unsafe_blocks)]
#[path = "../src/rdma/verbs/sys.rs"]
mod sys;

use std::mem::offset_of;
use std::process::Command;

fn size_of_field<T, F>(_: fn(&T) -> *const F) -> usize {
    size_of::<F>()
}

/// Pairs of a C expression and the value that Rust gives it.
macro_rules! layouts {
    ($($kind:ident $name:ident: $($($part:ident).+),+;)+) => {{
        let mut facts = Vec::new();
        $(
            let name = concat!(stringify!($kind), " ", stringify!($name));
            facts.push((format!("sizeof({name})"), size_of::<sys::$name>()));
            facts.push((format!("_Alignof({name})"), align_of::<sys::$name>()));
            $(
                let mut parts = vec![$(stringify!($part)),+];
                parts.retain(|part| !part.starts_with("__bindgen_anon"));
                let field = parts.join(".");
                // SAFETY: it only takes an address.
                let bytes = size_of_field(|it: &sys::$name| unsafe { &raw const it.$($part).+ });
                facts.push((format!("sizeof((({name} *)0)->{field})"), bytes));
                facts.push((format!("offsetof({name}, {field})"), offset_of!(sys::$name, $($part).+)));
            )+
        )+
        facts
    }};
}

#[test]
#[ignore = "needs libibverbs-dev; tests/tiers/rdma runs it"]
fn every_field_is_where_the_header_has_it() {
    let facts = layouts! {
        union ibv_gid: raw, global.subnet_prefix, global.interface_id;
        struct ibv_port_attr: state, max_mtu, active_mtu, gid_tbl_len, port_cap_flags, max_msg_sz,
            bad_pkey_cntr, qkey_viol_cntr, pkey_tbl_len, lid, sm_lid, lmc, max_vl_num, sm_sl,
            subnet_timeout, init_type_reply, active_width, active_speed, phys_state, link_layer,
            flags, port_cap_flags2;
        struct ibv_async_event: element.cq, element.qp, element.srq, element.wq, element.port_num,
            event_type;
        struct ibv_wc: wr_id, status, opcode, vendor_err, byte_len, __bindgen_anon_1.imm_data,
            __bindgen_anon_1.invalidated_rkey, qp_num, src_qp, wc_flags, pkey_index, slid, sl,
            dlid_path_bits;
        struct ibv_mw_bind_info: mr, addr, length, mw_access_flags;
        struct ibv_pd: context, handle;
        struct ibv_mr: context, pd, addr, length, handle, lkey, rkey;
        struct ibv_global_route: dgid, flow_label, sgid_index, hop_limit, traffic_class;
        struct ibv_ah_attr: grh, dlid, sl, src_path_bits, static_rate, is_global, port_num;
        struct ibv_qp_cap: max_send_wr, max_recv_wr, max_send_sge, max_recv_sge, max_inline_data;
        struct ibv_qp_init_attr: qp_context, send_cq, recv_cq, srq, cap, qp_type, sq_sig_all;
        struct ibv_qp_attr: qp_state, cur_qp_state, path_mtu, path_mig_state, qkey, rq_psn, sq_psn,
            dest_qp_num, qp_access_flags, cap, ah_attr, alt_ah_attr, pkey_index, alt_pkey_index,
            en_sqd_async_notify, sq_draining, max_rd_atomic, max_dest_rd_atomic, min_rnr_timer,
            port_num, timeout, retry_cnt, rnr_retry, alt_port_num, alt_timeout, rate_limit;
        struct ibv_sge: addr, length, lkey;
        struct ibv_send_wr: wr_id, next, sg_list, num_sge, opcode, send_flags,
            __bindgen_anon_1.imm_data, __bindgen_anon_1.invalidate_rkey, wr.rdma.remote_addr,
            wr.rdma.rkey, wr.atomic.remote_addr, wr.atomic.compare_add, wr.atomic.swap,
            wr.atomic.rkey, wr.ud.ah, wr.ud.remote_qpn, wr.ud.remote_qkey, qp_type.xrc.remote_srqn,
            __bindgen_anon_2.bind_mw.mw, __bindgen_anon_2.bind_mw.rkey,
            __bindgen_anon_2.bind_mw.bind_info, __bindgen_anon_2.tso.hdr,
            __bindgen_anon_2.tso.hdr_sz, __bindgen_anon_2.tso.mss;
        struct ibv_recv_wr: wr_id, next, sg_list, num_sge;
        struct ibv_qp: context, qp_context, pd, send_cq, recv_cq, srq, handle, qp_num, state,
            qp_type, mutex, cond, events_completed;
        struct ibv_comp_channel: context, fd, refcnt;
        struct ibv_cq: context, channel, cq_context, handle, cqe, mutex, cond,
            comp_events_completed, async_events_completed;
        struct ibv_context_ops: _compat_query_device, _compat_query_port, _compat_alloc_pd,
            _compat_dealloc_pd, _compat_reg_mr, _compat_rereg_mr, _compat_dereg_mr, alloc_mw,
            bind_mw, dealloc_mw, _compat_create_cq, poll_cq, req_notify_cq, _compat_cq_event,
            _compat_resize_cq, _compat_destroy_cq, _compat_create_srq, _compat_modify_srq,
            _compat_query_srq, _compat_destroy_srq, post_srq_recv, _compat_create_qp,
            _compat_query_qp, _compat_modify_qp, _compat_destroy_qp, post_send, post_recv,
            _compat_create_ah, _compat_destroy_ah, _compat_attach_mcast, _compat_detach_mcast,
            _compat_async_event;
        struct ibv_context: device, ops, cmd_fd, async_fd, num_comp_vectors, mutex, abi_compat;
    };
    let mut program = String::from("#include <stddef.h>\n#include <infiniband/verbs.h>\n");
    for (expression, value) in facts {
        program += &format!("_Static_assert({expression} == {value}, \"Rust differs\");\n");
    }
    let source = tempfile::NamedTempFile::with_suffix(".c").unwrap();
    std::fs::write(&source, program).unwrap();
    let output = Command::new("cc").arg("-fsyntax-only").arg(source.path()).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}
