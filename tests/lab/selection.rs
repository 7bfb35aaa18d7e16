//! Namespaces, policy routing and cabling: the path is the one named, or the run is refused.
