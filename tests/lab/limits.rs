//! A limit of the process or its cgroup is named when it is the cause.
