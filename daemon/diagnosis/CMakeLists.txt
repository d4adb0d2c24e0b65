target_sources(opchain_server PRIVATE diagnosis_service.cc recording.cc rendezvous.cc tracer.cc
                                      waits.cc)
