/* A stand-in for the Data Direct calls of libmlx5.so.1. It is preloaded with cuda.c, which does the work. */
#include <infiniband/verbs.h>

int stand_in_data_direct_path(char *path, size_t size);
struct ibv_mr *stand_in_data_direct_mr(struct ibv_pd *pd, uint64_t offset, size_t bytes, uint64_t iova, int fd, int access);

int mlx5dv_get_data_direct_sysfs_path(struct ibv_context *context, char *path, size_t size)
{
	return stand_in_data_direct_path(path, size);
}
struct ibv_mr *mlx5dv_reg_dmabuf_mr(struct ibv_pd *pd, uint64_t offset, size_t bytes, uint64_t iova, int fd, int access,
				    int mlx5_access)
{
	return (mlx5_access == 1 ? stand_in_data_direct_mr : ibv_reg_dmabuf_mr)(pd, offset, bytes, iova, fd, access);
}
