# The Debian package: all that `cmake --install` gives, and the component "debian" below.
# scripts/package makes it.

set(only_here COMPONENT debian EXCLUDE_FROM_ALL)
set(manual share/doc/opchain)

install(FILES ${PROJECT_SOURCE_DIR}/config/opchaind.yaml DESTINATION /etc/opchain ${only_here})
install(FILES opchaind.service DESTINATION /lib/systemd/system ${only_here})
install(TARGETS nearest train DESTINATION lib/opchain/examples ${only_here})

# Debian 12's C++ runtime is older than the compiler's, so the package's programs have their own.
foreach(library libstdc++.so.6 libgcc_s.so.1)
  find_file(OPCHAIN_${library} ${library} PATHS ${CMAKE_CXX_IMPLICIT_LINK_DIRECTORIES} NO_DEFAULT_PATH REQUIRED)
  file(REAL_PATH ${OPCHAIN_${library}} file)
  install(FILES ${file} DESTINATION lib/opchain RENAME ${library} ${only_here})
endforeach()
set_target_properties(opchaind opchainctl PROPERTIES INSTALL_RPATH $ORIGIN/../lib/opchain)
set_target_properties(nearest train PROPERTIES INSTALL_RPATH "$ORIGIN/..;$ORIGIN/../lib")
# CMake would leave room for that path with empty entries, which mean the current folder.
set_target_properties(opchaind opchainctl nearest train PROPERTIES BUILD_WITH_INSTALL_RPATH ON)

install(DIRECTORY ${PROJECT_SOURCE_DIR}/docs/ DESTINATION ${manual} ${only_here})
install(FILES ${PROJECT_SOURCE_DIR}/CHANGELOG.md DESTINATION ${manual} ${only_here})
install(DIRECTORY ${PROJECT_SOURCE_DIR}/examples DESTINATION ${manual} ${only_here})
install(FILES ${PROJECT_SOURCE_DIR}/config/reference.yaml ../compose.yaml ../gpu.conf
              ../kubernetes.yaml ../slurm.sh DESTINATION ${manual}/examples ${only_here})

set(CPACK_GENERATOR DEB)
set(CPACK_INSTALL_CMAKE_PROJECTS ${PROJECT_BINARY_DIR} opchain Unspecified /
                                 ${PROJECT_BINARY_DIR} opchain debian /)
set(CPACK_MONOLITHIC_INSTALL ON)
set(CPACK_STRIP_FILES ON)
set(CPACK_VERBATIM_VARIABLES ON)

set(CPACK_PACKAGE_CONTACT "The opchain maintainers <maintainers@opchain.invalid>"
    CACHE STRING "The Debian package's Maintainer")
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "daemon that computes on tensors for remote programs")
set(CPACK_PACKAGE_DESCRIPTION
    "opchain lets one program compute on tensors that live on many machines.
This package has the worker and its service, the admin tool, the C++ client
library with its headers, and two examples.")
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION science)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_DEPENDS passwd)
set(CPACK_DEBIAN_PACKAGE_SUGGESTS dataset-fashion-mnist)
set(CPACK_DEBIAN_PACKAGE_CONTROL_EXTRA conffiles postinst postrm prerm triggers)
list(TRANSFORM CPACK_DEBIAN_PACKAGE_CONTROL_EXTRA PREPEND ${CMAKE_CURRENT_SOURCE_DIR}/)
set(CPACK_DEBIAN_PACKAGE_CONTROL_STRICT_PERMISSION ON)
include(CPack)
