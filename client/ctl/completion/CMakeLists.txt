# Each script is installed where its shell looks, and built into the program.
function(add_completion_script shell file folder name)
  file(READ ${file} script)
  set(${shell}_script "${script}" PARENT_SCOPE)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${file})
  install(FILES ${file} DESTINATION ${CMAKE_INSTALL_DATADIR}/${folder} RENAME ${name})
endfunction()

add_completion_script(bash opchainctl.bash bash-completion/completions opchainctl)
add_completion_script(zsh _opchainctl zsh/vendor-completions _opchainctl)
add_completion_script(fish opchainctl.fish fish/vendor_completions.d opchainctl.fish)
configure_file(scripts.h.in completion_scripts.h @ONLY)

target_sources(opchainctl PRIVATE completion.cc)
target_include_directories(opchainctl PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
