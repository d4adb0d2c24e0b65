target_sources(
  opchainctl
  PRIVATE causes.cc
          directory.cc
          requests.cc
          timeline.cc
          trace.cc
          wait_graph.cc
          why.cc
          worker_trace.cc)
