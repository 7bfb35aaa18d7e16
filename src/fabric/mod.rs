//! InfiniBand management: ports, paths and whole subnets.
